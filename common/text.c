#include "common/text.h"

#include <glib.h>

char *text_one_line(const char *text) {
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    GString *line = g_string_new(NULL);
    for (const char *at = valid; *at; at = g_utf8_next_char(at)) {
        gunichar character = g_utf8_get_char(at);
        g_string_append_unichar(line, g_unichar_iscntrl(character) ? ' ' : character);
    }
    return g_string_free(line, FALSE);
}

char *text_last_line(const char *text) {
    g_autofree char *trimmed = g_strchomp(g_strdup(text));
    const char *newline = strrchr(trimmed, '\n');
    return g_strchug(g_strdup(newline ? newline + 1 : trimmed));
}

void text_replace(char **field, const char *value) {
    if (g_strcmp0(*field, value) == 0)
        return;
    char *copy = g_strdup(value);
    g_free(*field);
    *field = copy;
}
