#include "worker/stacks/dump.h"

#include <glib.h>
#include <stdbool.h>

#include "common/text.h"

#define FRAME_OPENING "  File \""

/* NULL if it has no frames, or is one of ours. */
static char *read_thread(char *const *lines, const char *own_folder, bool is_main) {
    g_autoptr(GString) stack = g_string_new(NULL);
    bool is_own = false, has_frames = false;
    for (; *lines && g_str_has_prefix(*lines, "  "); lines++) {
        if (g_str_has_prefix(*lines, FRAME_OPENING))
            is_own = g_str_has_prefix(*lines + strlen(FRAME_OPENING), own_folder);
        if (is_own)
            continue;
        has_frames |= g_str_has_prefix(*lines, FRAME_OPENING);
        g_autofree char *line = text_one_line(*lines + strlen("  "));
        g_string_append_printf(stack, "%s%s", stack->len ? "\n" : "", line);
    }
    return has_frames && (is_main || !is_own) ? g_strdup(stack->str) : NULL;
}

/* The newest thread is written first, and the main one last. */
char **stack_dump_threads(const char *dump, const char *own_folder) {
    g_auto(GStrv) lines = g_strsplit(dump, "\n", -1);
    GPtrArray *threads = g_ptr_array_new();
    for (guint i = g_strv_length(lines); i-- > 0;) {
        if (!g_str_has_suffix(lines[i], "(most recent call first):"))
            continue;
        char *stack = read_thread(lines + i + 1, own_folder, threads->len == 0);
        if (stack)
            g_ptr_array_add(threads, stack);
    }
    g_ptr_array_add(threads, NULL);
    return (char **)g_ptr_array_free(threads, FALSE);
}
