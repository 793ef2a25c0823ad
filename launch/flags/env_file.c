#include "launch/flags/env_file.h"

#include <errno.h>

#include "launch/flags/env_text.h"
#include "os/files.h"

static int add_assignment(GHashTable *variables, const char *assignment, struct muster_error *err) {
    const char *equals = strchr(assignment, '=');
    g_autofree char *name = g_strndup(assignment, strcspn(assignment, "="));
    return env_set(variables, name, equals ? equals + 1 : NULL, err);
}

static int add_file(GHashTable *variables, const char *path, struct muster_error *err) {
    g_autofree char *text = NULL;
    if (text_read_unchecked(path, &text, err) < 0)
        return -EINVAL;
    struct muster_error cause;
    if (env_text_parse(text, variables, &cause) < 0)
        return muster_error_set(err, -EINVAL, "%s, %s", path, cause.message);
    return 0;
}

int env_collect(char *const *paths, char *const *assignments, char ***ret,
                struct muster_error *err) {
    g_autoptr(GHashTable) variables = env_table_new();
    for (; paths && *paths; paths++)
        if (add_file(variables, *paths, err) < 0)
            return muster_error_prefix(err, -EINVAL, "--env-file");
    for (; assignments && *assignments; assignments++)
        if (add_assignment(variables, *assignments, err) < 0)
            return muster_error_prefix(err, -EINVAL, "--env");
    g_autoptr(GList) names = g_list_sort(g_hash_table_get_keys(variables), (GCompareFunc)strcmp);
    char **next = *ret = g_new0(char *, g_hash_table_size(variables) + 1);
    for (const GList *name = names; name; name = name->next)
        *next++ = g_strconcat(name->data, "=", g_hash_table_lookup(variables, name->data), NULL);
    return 0;
}
