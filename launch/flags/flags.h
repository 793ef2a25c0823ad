/* A command's flags are one table, from which come their parsing, their defaults, their variables
 * and --help. The manual and the completion are made from --help.
 *
 * The parser is our own, because GOption allows no abbreviations, and getopt_long would let
 * muster's flags make those of torchrun ambiguous. */
#pragma once

#include "launch/command.h"

/* A variable with this prefix counts as unset if it is empty. */
#define OWN_VARIABLES "MUSTER_"

enum flag_type {
    FLAG_SWITCH,   /* bool */
    FLAG_TEXT,     /* const char * */
    FLAG_LIST,     /* char **, NULL-terminated, or NULL; the flag may be repeated */
    FLAG_COUNT,    /* int, from 0 */
    FLAG_POSITIVE, /* int, from 1 */
    FLAG_DURATION, /* int64_t milliseconds */
    FLAG_TIMEOUT,  /* The same, or "never" for NEVER */
    FLAG_LIMIT,    /* The same, or "off" or "none" for 0 */
    FLAG_SIGNAL,   /* int */
    FLAG_REFUSED,  /* It has no value, and `help` says why it is not supported */
    FLAG_GROUP,    /* `value` is another table, and `help` is a heading for it or NULL */
};

/* A table ends with {0}. A value comes from the flag, else from its variable, else from its
 * fallback, and is otherwise left alone. */
struct flag {
    const char *name; /* Without its dashes. */
    enum flag_type type;
    void *value;
    const char *placeholder; /* "MIN MAX" takes two arguments, and joins them with a space. */
    const char *help;        /* NULL leaves the flag out of --help. */
    const char *fallback;    /* The default, as it would be typed. --help shows it. */
    const char *alias;       /* With its dashes, as in "-f". */
    /* A group passes these two on to its flags. */
    const char *variable_prefix; /* With "PET_", PET_LOG_DIR stands in for --log-dir. */
    bool needs_whole_name;       /* Even in a command that is like argparse. */
};

/* Returns the arguments that are not flags, NULL-terminated. They and all values live as long as
 * the process. Exits after --help, and on wrong usage. */
char **flags_parse(const struct command *command, const struct flag *flags, char **argv);

int count_parse(const char *text, int least, int *ret, struct muster_error *err);
/* Each must be KEY=VALUE, with a key of its own. `labels` may be NULL. */
int labels_check(char *const *labels, struct muster_error *err);
