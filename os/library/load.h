/* Loads a library at its first use. Linking one that is slow to load would delay every command and
 * rank. A file lists the functions that it calls, without their common prefix:
 *
 *     #define FUNCTIONS(X, prefix) X(prefix, easy_init) X(prefix, easy_cleanup)
 *     LIBRARY_DEFINE(curl, "libcurl.so.4", "libcurl4", FUNCTIONS)
 *
 * Once library_load(&curl_library, err) has succeeded, it calls curl.easy_init(). */
#pragma once

#include <glib.h>

#include "common/error.h"

struct library {
    const char *file, *package;
    const char *const *names; /* NULL-terminated. */
    void *functions;          /* A pointer for each name. */
    GOnce once;
};

// NOLINTBEGIN(bugprone-macro-parentheses)
#define LIBRARY_POINTER(prefix, name) typeof(prefix##_##name) *name;
#define LIBRARY_NAME(prefix, name) #prefix "_" #name,
#define LIBRARY_DEFINE(prefix, file, package, list)                                                \
    static struct { list(LIBRARY_POINTER, prefix) } prefix;                                        \
    static const char *const prefix##_names[] = {list(LIBRARY_NAME, prefix) NULL};                 \
    static struct library prefix##_library = {file, package, prefix##_names, &prefix, G_ONCE_INIT};
// NOLINTEND(bugprone-macro-parentheses)

/* Any thread may call it, any number of times. It fails with -ENOENT. */
int library_load(struct library *library, struct muster_error *err);
