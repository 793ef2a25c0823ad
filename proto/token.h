/* The file with a token: the pool's own, or a named one (link/identity.h). */
#pragma once

#include <stdint.h>

#include "common/error.h"

/* `path` may be NULL for the default, or "-" for standard input. Space around it does not count. */
int token_read(const char *path, char **ret_token, struct muster_error *err);
/* The same, but a missing file is made first, for its owner's eyes only. */
int token_read_or_make(const char *path, char **ret_token, struct muster_error *err);
char *token_generate(void);
/* A copy of `given`, or the default if that is NULL. */
char *token_path(const char *given);
