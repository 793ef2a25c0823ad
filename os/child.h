/* Child processes. For one with a time-out, see command.h. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "common/error.h"

/* How much of the end of a child's stderr is searched for its last line. */
#define CHILD_STDERR_TAIL_BYTES 4096

struct child_spec {
    char **argv;
    char **environment;                 /* NULL for ours. */
    int stdin_fd, stdout_fd, stderr_fd; /* -1 is /dev/null. */
    void (*after_fork)(void *context);  /* Optional. It runs with all signals blocked. */
    void *context;
};

/* Runs argv in a session of its own, with default signals, the original descriptor limit and no
 * descriptors but those three. Returns its pid. */
pid_t child_spawn(const struct child_spec *spec, struct muster_error *err);
/* Blocks, and reaps it. Returns 0 if it exited 0; otherwise the message says how `name` ended. */
int child_wait(pid_t pid, const char *name, struct muster_error *err);
/* The same for a status that waitpid gave. */
int child_check_status(int status, const char *name, struct muster_error *err);
/* Adds the last line of `stderr_text`, if it has one, to the message. */
void child_quote_stderr(const char *stderr_text, struct muster_error *err);

/* The rest is for a helper, which is a fork that does not exec, and is async-signal-safe. */

/* Sends SIGKILL to each child of this process that `spares` (if any) does not spare, and
 * returns how many there were. */
int kill_children(bool (*spares)(pid_t pid, void *context), void *context);

/* Renames this process, so that `pkill muster` does not take it along. */
void helper_retitle(const char *title);
/* Tells helper_retitle where the command line lies. */
void helper_note_arguments(char **argv);
