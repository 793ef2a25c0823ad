/* Memory for the parts of a message or a report, all freed together. */
#pragma once

#include <glib.h>

static inline GPtrArray *arena_new(void) {
    return g_ptr_array_new_with_free_func(g_free);
}

/* Zeroed, and never NULL, even for a count of 0. */
static inline void *arena_alloc(GPtrArray *arena, size_t count, size_t size) {
    void *memory = g_malloc0_n(MAX(count, 1), size);
    g_ptr_array_add(arena, memory);
    return memory;
}

/* A NULL-terminated list that borrows those strings. */
static inline char **arena_list(GPtrArray *arena, char *const *items, size_t count) {
    char **list = arena_alloc(arena, count + 1, sizeof *list);
    for (size_t i = 0; i < count; i++)
        list[i] = items[i];
    return list;
}
