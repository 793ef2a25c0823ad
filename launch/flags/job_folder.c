#include "launch/flags/job_folder.h"

#include <glib.h>

/* Between the names in a shell script, in Python code, and in a flag's value. */
#define SEPARATORS " \t\r\n;&|<>()[]{}`'\"=,:@"

static bool has(const char *dir, const char *name, const char *ending, GFileTest kind) {
    g_autofree char *path = g_strconcat(dir, "/", name, ending, NULL);
    return g_file_test(path, kind);
}

/* A bare word such as "test" is taken for a folder only where a path is likely. */
static bool names_path(const char *dir, const char *name, bool may_be_folder) {
    if (g_str_has_prefix(name, dir) && name[strlen(dir)] == '/')
        name += strlen(dir);
    else if (g_str_has_prefix(name, "$PWD/"))
        name += strlen("$PWD");
    else if (!*name || *name == '/')
        return false;
    return has(dir, name, "",
               may_be_folder || strchr(name, '/') ? G_FILE_TEST_EXISTS : G_FILE_TEST_IS_REGULAR) ||
           has(dir, name, "/__main__.py", G_FILE_TEST_EXISTS);
}

/* A folder without code, such as wandb's logs, does not hide the installed package. Where no module
 * is expected it takes two parts, so that "train.log" does not name train.py. */
static bool names_module(const char *dir, const char *name, bool is_expected) {
    if (!g_ascii_isalpha(*name) && *name != '_')
        return false;
    g_autofree char *path = g_strdelimit(g_strdup(name), ".", '/');
    for (char *end = path + strlen(path); end; end = strrchr(path, '/')) {
        *end = '\0';
        if (!is_expected && !strchr(path, '/'))
            break;
        if (has(dir, path, ".py", G_FILE_TEST_EXISTS) ||
            has(dir, path, "/__init__.py", G_FILE_TEST_EXISTS) ||
            has(dir, path, "/__main__.py", G_FILE_TEST_EXISTS))
            return true;
    }
    return false;
}

/* -m, also after other short flags, as in -um. */
static bool asks_for_module(const char *word) {
    return g_str_equal(word, "--module") ||
           (word[0] == '-' && word[1] != '-' && g_str_has_suffix(word, "m"));
}

static bool names_own(const char *dir, const char *previous, const char *name, bool is_imported) {
    bool may_be_folder = g_str_equal(previous, "cd") || g_str_equal(previous, "-C") ||
                         (g_str_has_prefix(previous, "--") && previous[2]);
    return names_path(dir, name, may_be_folder) ||
           names_module(dir, name, is_imported || asks_for_module(previous)) ||
           (g_str_has_prefix(name, "-m") && names_module(dir, name + 2, true));
}

static bool word_names_own(const char *dir, const char *previous, const char *word) {
    const char *equals = strchr(word, '=');
    if (names_path(dir, word, false) || (equals && names_path(dir, equals + 1, true)))
        return true;
    g_auto(GStrv) names = g_strsplit_set(word, SEPARATORS, -1);
    const char *keyword = ""; /* The last "from" or "import". */
    bool is_code = false;
    for (char **name = names; *name; name++) {
        if (!**name)
            continue;
        bool follows_import = g_str_equal(previous, "import");
        bool is_imported = g_str_equal(previous, "from") || (is_code && strchr(*name, '.')) ||
                           (follows_import && !g_str_equal(keyword, "from"));
        if (names_own(dir, previous, *name, is_imported))
            return true;
        is_code |= follows_import;
        if (follows_import || g_str_equal(previous, "from"))
            keyword = previous;
        previous = *name;
    }
    return false;
}

bool job_folder_is_needed(const char *dir, char *const *argv, char *const *env) {
    for (size_t i = 0; argv[i]; i++) {
        bool is_sought_in_path = i == 0 && !strchr(argv[0], '/');
        if (!is_sought_in_path && word_names_own(dir, i ? argv[i - 1] : "", argv[i]))
            return true;
    }
    g_auto(GStrv) imported =
        g_strsplit(g_environ_getenv((char **)env, "PYTHONPATH") ?: "", ":", -1);
    for (char **folder = imported; *folder; folder++)
        if (names_path(dir, *folder, true))
            return true;
    return false;
}
