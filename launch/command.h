/* A command is one file with one descriptor. */
#pragma once

#include <stdbool.h>

#include "common/error.h"

enum { EXIT_USAGE = 2 };

struct command {
    const char *name;
    const char *arguments; /* What follows the name in the usage line. */
    const char *summary;
    const char *details; /* For --help: more text, and examples. */
    int min_arguments, max_arguments;
    bool is_daemon;     /* MUSTER_<FLAG> stands in for each flag. */
    bool takes_program; /* Flags end at the first argument that is not one. */
    /* It stands in for a Python program, so a flag may be cut short, may have _ for -, and may have
     * its value joined to its letter. */
    bool is_like_argparse;
    /* Returns the exit status. argv[0] is the command's name. */
    int (*run)(const struct command *command, char **argv);
};

/* Print the message as one line, and return the exit status for it. */
int command_fail(const struct muster_error *err);
int command_misused(const struct command *command, const struct muster_error *err);
