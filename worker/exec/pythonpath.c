#include "worker/exec/pythonpath.h"

#include <fcntl.h>
#include <glib.h>
#include <limits.h>
#include <stdbool.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/cleanup.h"

#define NAME "PYTHONPATH"
#define SCRIPT_BYTES 65536
#define SCRIPTS_MAX 16
#define SEPARATORS " \t\r\n;&|()\"'"

static bool has(const char *line, size_t length, const char *text) {
    return memmem(line, length, text, strlen(text));
}

static enum pythonpath_use use_at(const char *line, size_t length, const char *name) {
    size_t before = name - line;
    const char *after = name + strlen(NAME);
    char previous = before ? name[-1] : ' ';
    if (g_ascii_isalnum(previous) || previous == '_' || g_ascii_isalnum(*after) || *after == '_')
        return PYTHONPATH_KEPT;
    if (previous != '$' && previous != '{') {
        bool is_kept = has(line, length, "$" NAME) || has(line, length, "{" NAME);
        if (has(line, before, "unset ") || (*after == '=' && !is_kept))
            return PYTHONPATH_REPLACED;
        return PYTHONPATH_KEPT;
    }
    if (has(line, before, "[ -") || has(line, before, "test -"))
        return PYTHONPATH_TESTED;
    after += *after == ':';
    if (previous == '$')
        return PYTHONPATH_KEPT;
    if (*after == '+')
        return PYTHONPATH_JOINED;
    bool has_default = (*after == '-' || *after == '=') && after[1] != '}';
    return has_default ? PYTHONPATH_TESTED : PYTHONPATH_KEPT;
}

enum pythonpath_use pythonpath_use_in_text(const char *script) {
    enum pythonpath_use worst = PYTHONPATH_KEPT;
    for (const char *line = script; *(line += strspn(line, " \t\n"));) {
        const char *end = strchrnul(line, '\n'), *name = line;
        for (int i = 0; *line != '#' && i < 16; i++, name++) {
            if (!(name = memmem(name, end - name, NAME, strlen(NAME))))
                break;
            enum pythonpath_use use = use_at(line, end - line, name);
            worst = MAX(worst, use);
        }
        line = end;
    }
    return worst;
}

/* The scripts that have been named so far, by the command or by one another. */
struct scripts {
    size_t count;
    char paths[SCRIPTS_MAX][PATH_MAX];
};

static void add_script(struct scripts *scripts, const char *path, size_t length) {
    if (scripts->count == SCRIPTS_MAX || length >= PATH_MAX)
        return;
    memcpy(scripts->paths[scripts->count], path, length);
    scripts->paths[scripts->count++][length] = '\0';
}

static bool ends_in(const char *word, size_t length, const char *end) {
    return length >= strlen(end) && strncmp(word + length - strlen(end), end, strlen(end)) == 0;
}

static enum pythonpath_use read_text(struct scripts *scripts, const char *text) {
    bool is_sourced = false;
    for (const char *word = text; *(word += strspn(word, SEPARATORS));) {
        size_t length = strcspn(word, SEPARATORS);
        if (is_sourced || ends_in(word, length, ".sh"))
            add_script(scripts, word, length);
        is_sourced = (length == 1 && *word == '.') || (length == 6 && ends_in(word, 6, "source"));
        word += length;
    }
    return pythonpath_use_in_text(text);
}

/* Nothing for a program, or for a script in Python. */
static const char *shell_script(const char *path) {
    static char text[SCRIPT_BYTES + 1];
    struct stat info;
    if (stat(path, &info) < 0 || !S_ISREG(info.st_mode) || info.st_size > SCRIPT_BYTES)
        return "";
    MUSTER_AUTOCLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, text, SCRIPT_BYTES);
    text[MAX(length, 0)] = '\0';
    return strncmp(text, "#!", 2) == 0 && has(text, strcspn(text, "\n"), "python") ? "" : text;
}

static bool has_deaf_flag(char *const *words) {
    for (; *words && (*words)[0] == '-' && (*words)[1] != '-'; words++) {
        size_t flags = strcspn(*words, "cmWX");
        if (strcspn(*words, "EIS") < flags)
            return true;
        if ((*words)[flags] == 'c' || (*words)[flags] == 'm')
            return false;
        words += (*words)[flags] && !(*words)[flags + 1] && words[1];
    }
    return false;
}

enum pythonpath_use pythonpath_use_in_command(const char *program, char *const *argv) {
    const char *name = strrchr(argv[0], '/') ? strrchr(argv[0], '/') + 1 : argv[0];
    if (strncmp(name, "python", strlen("python")) == 0)
        return has_deaf_flag(argv + 1) ? PYTHONPATH_IGNORED : PYTHONPATH_KEPT;
    static struct scripts scripts;
    scripts.count = 0;
    add_script(&scripts, program, strlen(program));
    if (argv[1] && ends_in(name, strlen(name), "sh"))
        add_script(&scripts, argv[1], strlen(argv[1]));
    enum pythonpath_use worst = PYTHONPATH_KEPT, use;
    for (char *const *word = argv + 1; *word; word++)
        if ((use = read_text(&scripts, *word)) > worst)
            worst = use;
    for (size_t i = 0; i < scripts.count; i++)
        if ((use = read_text(&scripts, shell_script(scripts.paths[i]))) > worst)
            worst = use;
    return worst;
}
