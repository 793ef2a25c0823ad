#include "launch/code/ignore.h"

#include <fnmatch.h>

struct pattern {
    char **parts; /* Between slashes. */
    bool is_anchored, is_negated, is_for_folders;
};

static void pattern_free(void *self) {
    g_strfreev(((struct pattern *)self)->parts);
    g_free(self);
}

static bool strip_end(char *line, char last) {
    size_t length = strlen(line);
    if (length == 0 || line[length - 1] != last)
        return false;
    line[length - 1] = '\0';
    return true;
}

/* But for one that follows a backslash. */
static void strip_spaces(char *line) {
    char *end = line;
    for (char *at = line; *at; at++) {
        if (*at == ' ')
            continue;
        at += *at == '\\' && at[1];
        end = at + 1;
    }
    *end = '\0';
}

static bool spans_folders(const char *part) {
    return part && strlen(part) >= 2 && !part[strspn(part, "*")];
}

static struct pattern *parse_line(char *line) {
    strip_end(line, '\r');
    strip_spaces(line);
    struct pattern pattern = {.is_negated = *line == '!'};
    char *text = line + pattern.is_negated;
    pattern.is_for_folders = strip_end(text, '/');
    if (*line == '#' || !*text)
        return NULL;
    pattern.is_anchored = strchr(text, '/');
    /* At the end, two stars match what is in a folder, but not that folder. */
    bool is_open = pattern.is_anchored && spans_folders(strrchr(text, '/') + 1);
    g_autofree char *whole = g_strconcat(text + (*text == '/'), is_open ? "/*" : "", NULL);
    pattern.parts = g_strsplit(whole, "/", -1);
    return g_memdup2(&pattern, sizeof pattern);
}

GPtrArray *ignore_parse(const char *text) {
    GPtrArray *patterns = g_ptr_array_new_with_free_func(pattern_free);
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    for (char **line = lines; *line; line++) {
        struct pattern *pattern = parse_line(*line);
        if (pattern)
            g_ptr_array_add(patterns, pattern);
    }
    return patterns;
}

/* Only the latest two stars need ever take more names, so no pattern takes exponential time. */
static bool parts_match(char *const *parts, char *const *names) {
    char *const *after_stars = NULL, *const *taken_until = NULL;
    while (*names) {
        if (spans_folders(*parts)) {
            after_stars = ++parts;
            taken_until = names;
        } else if (*parts && fnmatch(*parts, *names, 0) == 0) {
            parts++;
            names++;
        } else if (after_stars) {
            parts = after_stars;
            names = ++taken_until;
        } else {
            return false;
        }
    }
    return !*parts;
}

enum ignore_verdict ignore_judge(const GPtrArray *patterns, const char *path, bool is_folder) {
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    const char *slash = strrchr(path, '/'), *last = slash ? slash + 1 : path;
    for (guint i = patterns->len; i-- > 0;) {
        const struct pattern *pattern = patterns->pdata[i];
        if ((is_folder || !pattern->is_for_folders) &&
            (pattern->is_anchored ? parts_match(pattern->parts, names)
                                  : fnmatch(pattern->parts[0], last, 0) == 0))
            return pattern->is_negated ? IGNORE_INCLUDED : IGNORE_EXCLUDED;
    }
    return IGNORE_NO_MATCH;
}
