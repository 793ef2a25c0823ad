/* Opens an SQLite file that is ours, whole and of a version that we know, and nothing else. */
#pragma once

#include <sqlite3.h>

#include "common/error.h"

/* `steps[i]` is the SQL that leads from version i to i + 1; the list ends with NULL. A file of an
 * earlier version is first copied to PATH.v<version>. `path` may be NULL for memory alone.
 * A file may be opened twice, so that one thread can read while another commits. */
sqlite3 *database_open(const char *path, const char *const *steps, struct muster_error *err);
