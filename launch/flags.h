/* Typed flags, on top of GOptionContext. */
#pragma once

#include "launch/command.h"

enum flag_type {
    FLAG_SWITCH,   /* bool */
    FLAG_TEXT,     /* const char * */
    FLAG_LIST,     /* char **, NULL-terminated, or NULL; the flag may be repeated */
    FLAG_COUNT,    /* int, from 0 */
    FLAG_POSITIVE, /* int, from 1 */
    FLAG_DURATION, /* int64_t milliseconds */
    FLAG_TIMEOUT,  /* The same, or "never" for NEVER */
    FLAG_SIGNAL,   /* int */
    FLAG_GROUP,    /* `value` is another table of flags */
};

/* A table of flags ends with {0}. A value is left alone unless its flag is given. */
struct flag {
    const char *name; /* "follow", or "follow,f" to allow -f as well. */
    enum flag_type type;
    void *value;
    const char *placeholder;
    const char *help;
};

/* Returns the words that are not flags, NULL-terminated. They and all values live as long as the
 * process. Exits after --help, and on wrong usage. */
char **flags_parse(const struct command *command, const struct flag *flags, char **argv);

int count_parse(const char *text, int least, int *ret, struct muster_error *err);
/* Each must be KEY=VALUE, with a key of its own. `labels` may be NULL. */
int labels_check(char *const *labels, struct muster_error *err);
