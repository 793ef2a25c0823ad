/* Child processes, for threads that may block. */
#pragma once

#include <sys/types.h>

#include "common/error.h"

/* How much of the end of a child's stderr is searched for its last line. */
#define CHILD_STDERR_TAIL_BYTES 4096

/* Runs argv in a session of its own, with default signals, the original descriptor limit and no
 * descriptors but these three; -1 is /dev/null. A NULL `environment` is ours. Returns its pid. */
pid_t child_spawn(char **argv, char **environment, int stdin_fd, int stdout_fd, int stderr_fd,
                  struct muster_error *err);
/* Reaps it. Returns 0 if it exited 0; otherwise the message says how `name` ended. */
int child_wait(pid_t pid, const char *name, struct muster_error *err);
/* Adds the last line of `stderr_text`, if it has one, to the message. */
void child_quote_stderr(const char *stderr_text, struct muster_error *err);
