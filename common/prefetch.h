/* In a large pool nothing of a host is in the cache, and waiting for it is most of a reset. */
#pragma once

#include <stddef.h>

#define CACHE_LINE_BYTES 64

/* Starts to load the first lines of an object, which may be shorter than that, or NULL. */
static inline void prefetch(const void *object, size_t lines) {
    for (size_t i = 0; object && i < lines; i++)
        __builtin_prefetch((const char *)object + i * CACHE_LINE_BYTES);
}
