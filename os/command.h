/* Runs a command within a time-out.
 *
 * Its parent is a monitor, a fork of this process that passes on the exit status. So it does not
 * matter who else here reaps children, and the command is killed if this process dies. */
#pragma once

#include <event2/event.h>
#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "common/error.h"

struct command_spec {
    const char *name; /* For messages. */
    char **argv;
    char **environment; /* NULL for ours. */
    int64_t timeout_ms;
    const char *input; /* NULL for none. */
    /* Every descendant dies when the command ends. Otherwise its process group is killed if it is
     * cut short, and what it leaves behind when it exits lives on. */
    bool kills_descendants;
};

struct command_result {
    /* 0 if it exited 0, -EIO if it ended otherwise, -ETIMEDOUT, or -EFBIG for too much output. */
    int error;
    int exit_code, signo; /* With -EIO, one of them is set. */
    const char *message;  /* Of an error. It ends with the last line of stderr, if that is kept. */
    const GString *output;
};

/* Called from the loop, in this order. */
struct command_observer {
    /* Optional. It takes the output as it comes, so that none is kept and there is no limit. */
    void (*on_output)(void *context, bool is_stderr, const char *bytes, size_t length);
    void (*on_end)(void *context, const struct command_result *result); /* Optional. */
    /* What was killed is gone, which a hung driver can put off for ever. It may free the run. */
    void (*on_gone)(void *context);
};

struct running_command;

struct running_command *command_start(struct event_base *base, const struct command_spec *spec,
                                      const struct command_observer *observer, void *context,
                                      struct muster_error *err);
/* Of the monitor, which is a child of this process. */
pid_t command_pid(const struct running_command *command);
/* Before on_gone this kills the command without waiting, and nobody reaps the monitor. */
void command_free(struct running_command *command);

/* Lets another thread end command_run. Zero-initialised. */
struct command_stop {
    GMutex lock;
    struct running_command *running;
    bool is_requested;
};

/* Blocks. The output is valid UTF-8. */
int command_run(const struct command_spec *spec, struct command_stop *stop, char **ret_output,
                struct muster_error *err);
/* Kills the running command, and any that starts later. */
void command_stop_request(struct command_stop *stop);
