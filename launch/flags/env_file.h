/* A job's environment variables, from --env-file and --env. */
#pragma once

#include "common/error.h"

/* Later ones override earlier ones, and assignments override files. An assignment is NAME=value, or
 * NAME for the value that it has here. Either list may be NULL. `ret` is for g_strfreev. */
int env_collect(char *const *paths, char *const *assignments, char ***ret,
                struct muster_error *err);
