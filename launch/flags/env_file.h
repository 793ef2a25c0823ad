/* Environment variables as people write them, on a command line and in a file. */
#pragma once

#include "common/error.h"

/* `assignment` is NAME=value, or NAME for the value that it has here. `env` is as
 * g_environ_setenv's. */
int env_add_assignment(char ***env, const char *assignment, struct muster_error *err);
/* One variable to a line, as Docker, systemd and shells read them. Nothing is expanded. */
int env_add_file(char ***env, const char *path, struct muster_error *err);
