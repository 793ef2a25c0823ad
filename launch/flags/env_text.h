/* Reads the text of an env file, as people write it for a shell, Docker or dotenv. docs/jobs.md has
 * the rules. */
#pragma once

#include <glib.h>

#include "common/error.h"

#define ENV_TEXT_MAX_LINES 10000
#define ENV_TEXT_MAX_EXPANDED_BYTES (1 << 20)

/* Maps names to values, and owns both. */
GHashTable *env_table_new(void);
/* Without a value, it takes the one that it has here. No message quotes a value, since that may be
 * a secret. */
int env_set(GHashTable *variables, const char *name, const char *value, struct muster_error *err);
/* `text` may have any bytes in its comments. A message begins with "line N". */
int env_text_parse(const char *text, GHashTable *variables, struct muster_error *err);
