/* The patterns of one .gitignore file, with the meaning that git gives them. */
#pragma once

#include <glib.h>
#include <stdbool.h>

enum ignore_verdict { IGNORE_NO_MATCH, IGNORE_EXCLUDED, IGNORE_INCLUDED };

/* Any text will do. Release the result with g_ptr_array_unref. */
GPtrArray *ignore_parse(const char *text);
/* What the last pattern that matches says. `path` is relative to the file's folder. */
enum ignore_verdict ignore_judge(const GPtrArray *patterns, const char *path, bool is_folder);
