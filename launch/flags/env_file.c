#include "launch/flags/env_file.h"

#include <errno.h>
#include <glib.h>

#include "common/text.h"
#include "os/files.h"

static int set_variable(char ***env, const char *name, const char *value,
                        struct muster_error *err) {
    size_t good = strspn(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_.-");
    if (!*name)
        return muster_error_set(err, -EINVAL, "the name is missing; write NAME=value");
    /* What follows the first wrong character may be a secret. */
    if (name[good])
        return muster_error_set(err, -EINVAL,
                                "what starts with '%.*s' is no variable's name; write NAME=value",
                                (int)(g_utf8_find_next_char(name + good, NULL) - name), name);
    if (!value && !(value = g_getenv(name)))
        return muster_error_set(err, -EINVAL, "%.60s is not set here; set it, or write %.60s=value",
                                name, name);
    *env = g_environ_setenv(*env, name, value, TRUE);
    return 0;
}

int env_add_assignment(char ***env, const char *assignment, struct muster_error *err) {
    const char *equals = strchr(assignment, '=');
    g_autofree char *name = g_strndup(assignment, strcspn(assignment, "="));
    return set_variable(env, name, equals ? equals + 1 : NULL, err);
}

static void cut_comment(char *text) {
    for (char *at = text; *at; at++)
        if (g_ascii_isspace(at[0]) && at[1] == '#')
            at[1] = '\0';
}

/* A value is never quoted in a message, since it may be a secret. */
static char *read_value(char *text, struct muster_error *err) {
    const char *first = text + strspn(text, " \t");
    if (*first != '"' && *first != '\'') {
        cut_comment(text);
        return g_strdup(g_strstrip(text));
    }
    g_auto(GStrv) parts = NULL;
    if (!g_shell_parse_argv(first, NULL, &parts, NULL) || parts[1])
        return muster_error_set(err, NULL,
                                "a quoted value must end with its closing quote, on the same line");
    return g_strdup(parts[0]);
}

static int add_line(char ***env, char *line, struct muster_error *err) {
    if (!*g_strstrip(line) || *line == '#')
        return 0;
    if (g_str_has_prefix(line, "export ") || g_str_has_prefix(line, "export\t"))
        line += strlen("export ");
    g_autofree char *value = NULL;
    char *name_end = line + strcspn(line, "=#");
    if (*name_end == '=') {
        *name_end = '\0';
        if (!(value = read_value(name_end + 1, err)))
            return -EINVAL;
    } else {
        cut_comment(line);
    }
    return set_variable(env, g_strstrip(line), value, err);
}

int env_add_file(char ***env, const char *path, struct muster_error *err) {
    enum { LINES_MAX = 10000 };
    g_autofree char *text = NULL;
    if (text_read_file(path, &text, err) < 0)
        return -EINVAL;
    g_auto(GStrv) lines = g_regex_split_simple("\r\n|\r|\n", text, 0, 0);
    if (g_strv_length(lines) > LINES_MAX)
        return muster_error_set(err, -EINVAL, "%s has more than the limit of %d lines", path,
                                LINES_MAX);
    for (guint i = 0; lines[i]; i++)
        if (add_line(env, lines[i], err) < 0)
            return muster_error_prefix(err, -EINVAL, "%s, line %u", path, i + 1);
    return 0;
}
