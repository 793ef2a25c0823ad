/* Whether a command depends on the folder that it is submitted from. A host that lacks the folder
 * must not run such a command, since it may have other files of the same names. */
#pragma once

#include <stdbool.h>

/* Whether a word of it, or of a script that is one of its words, names a file or a Python module
 * in `dir`. `env` is NAME=value, and may be NULL. */
bool job_folder_is_needed(const char *dir, char *const *argv, char *const *env);
