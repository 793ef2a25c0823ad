/* A command is one file with one descriptor. */
#pragma once

#include <stdbool.h>

#include "common/error.h"

enum { EXIT_USAGE = 2 };

struct command {
    const char *name;
    const char *arguments; /* What follows the name in the usage line. */
    const char *summary;
    const char *details; /* For --help: more words, and examples. */
    int min_arguments, max_arguments;
    bool is_daemon;     /* MUSTER_<FLAG> stands in for each flag. */
    bool takes_program; /* Flags end at the first word that is not one. */
    /* Returns the exit status. argv[0] is the command's name. */
    int (*run)(const struct command *command, char **argv);
};

/* Print the message as one line, and return the exit status for it. */
int command_fail(const struct muster_error *err);
int command_misused(const struct command *command, const struct muster_error *err);

extern const struct command agent_command, cancel_command, chaos_command, coordinator_command,
    doctor_command, drain_command, events_command, forget_command, horovodrun_command, logs_command,
    retry_command, run_command, scale_command, signal_command, status_command, store_command,
    submit_command, torchrun_command, undrain_command, wait_command;
