/* Reads flags as Python's argparse does, for the commands that stand in for Python programs.
 * GOption has no prefixes, and getopt_long would let muster's own flags make the original's
 * ambiguous. */
#pragma once

#include <stdbool.h>

#include "common/error.h"

struct argparse_flag {
    const char *name;  /* Without its dashes. NULL ends a list. */
    const char *alias; /* With its dashes, or NULL. A single letter may have a value joined. */
    const char *placeholder; /* A word for each value, of at most two. NULL for a switch. */
    const char *refusal;     /* Why it cannot be honoured, or NULL. */
    bool needs_whole_name;
};

/* Whether the word, which may be NULL, is neither the program nor the "--" before it. */
bool argparse_is_flag(const char *word);
/* Takes the flag at *next, and its values, which are NULL where it has none. Returns its index. */
int argparse_take(const struct argparse_flag *flags, char *const **next, const char *ret_values[2],
                  struct muster_error *err);
