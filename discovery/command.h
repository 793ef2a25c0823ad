/* Runs a command for its output, within a time and a size. Blocks. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"

/* Lets another thread end the command. Zero-initialised. */
struct command_stop {
    GMutex lock;
    GPid group; /* Set only while its leader is unreaped, so that the number is still ours. */
    bool is_requested;
};

struct command {
    const char *name; /* For messages. */
    char **argv;
    char **environment; /* NULL for ours. */
    int64_t timeout_ms;
    struct command_stop *stop;
    const char *input; /* NULL for none. */
};

/* The output is valid UTF-8. A failure's message ends with the last line of stderr. */
int command_run(const struct command *command, char **ret_output, struct muster_error *err);
/* Kills the process group of the running command, and of any that starts later. */
void command_stop_request(struct command_stop *stop);
