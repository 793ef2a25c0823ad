#pragma once

#include <stdbool.h>

#include "common/error.h"

/* A copy that is valid UTF-8, with a space for each control character: safe on a terminal. */
char *text_one_line(const char *text);

/* A copy of the last line that is not blank, or of "". */
char *text_last_line(const char *text);

/* Frees *field, and stores a copy of `value` (which may be NULL) there. */
void text_replace(char **field, const char *value);

static inline const char *plural(long long count) {
    return count == 1 ? "" : "s";
}
