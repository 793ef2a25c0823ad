/* Env files: what is read is valid and survives being quoted and read again, and a refusal is one
 * line that gives its place. */
#include "launch/flags/env_text.h"

#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    g_autofree char *text = g_strndup((const char *)data, size);
    g_autoptr(GHashTable) variables = env_table_new();
    struct muster_error err;
    if (env_text_parse(text, variables, &err) < 0) {
        g_assert(g_str_has_prefix(err.message, "line ") && !strchr(err.message, '\n'));
        return 0;
    }
    GHashTableIter all;
    g_hash_table_iter_init(&all, variables);
    for (char *name, *value; g_hash_table_iter_next(&all, (void **)&name, (void **)&value);) {
        g_assert(g_utf8_validate(value, -1, NULL));
        g_autofree char *quoted = g_shell_quote(value);
        g_autofree char *line = g_strconcat(name, "=", quoted, NULL);
        g_autoptr(GHashTable) again = env_table_new();
        if (env_text_parse(line, again, &err) == 0)
            g_assert_cmpstr(g_hash_table_lookup(again, name), ==, value);
        else
            g_assert(strstr(err.message, "limit"));
    }
    return 0;
}
