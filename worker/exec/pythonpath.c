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
#define SEPARATORS " \t\r\n;&|()\"'="

static bool has(const char *line, size_t length, const char *text) {
    return memmem(line, length, text, strlen(text));
}

static bool is_in_test(const char *line, size_t before) {
    size_t begin = before;
    while (begin > 0 && !strchr("];&|", line[begin - 1]))
        begin--;
    return has(line + begin, before - begin, "[ ") || has(line + begin, before - begin, "test ");
}

static enum pythonpath_use use_at(const char *line, size_t length, const char *name) {
    size_t before = name - line;
    const char *after = name + strlen(NAME);
    char previous = *(before ? name - 1 : " ");
    if (g_ascii_isalnum(previous) || previous == '_' || g_ascii_isalnum(*after) || *after == '_')
        return PYTHONPATH_KEPT;
    if (previous != '$' && previous != '{') {
        bool is_kept = has(line, length, "$" NAME) || has(line, length, "{" NAME);
        if (has(line, before, "unset ") || (*after == '=' && !is_kept))
            return PYTHONPATH_REPLACED;
        /* As make has it. */
        return strncmp(after + strspn(after, " "), "?=", 2) == 0 ? PYTHONPATH_TESTED
                                                                 : PYTHONPATH_KEPT;
    }
    if (is_in_test(line, before))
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
    const char *folder; /* Of the one that is being read, up to its last slash. */
    bool has_unknown;
};

static bool add_script(struct scripts *scripts, const char *folder, const char *path,
                       size_t length) {
    size_t prefix = strrchr(folder, '/') ? strrchr(folder, '/') + 1 - folder : 0;
    if (scripts->count == SCRIPTS_MAX || prefix + length >= PATH_MAX)
        return false;
    char *added = scripts->paths[scripts->count];
    *(char *)mempcpy(mempcpy(added, folder, prefix), path, length) = '\0';
    for (size_t i = 0; i < scripts->count; i++)
        if (strcmp(scripts->paths[i], added) == 0)
            return true;
    bool exists = access(added, R_OK) == 0;
    scripts->count += exists;
    return exists;
}

static bool ends_in(const char *word, size_t length, const char *end) {
    return length >= strlen(end) && strncmp(word + length - strlen(end), end, strlen(end)) == 0;
}

static bool is_word(const char *word, size_t length, const char *which) {
    return length == strlen(which) && ends_in(word, length, which);
}

/* What a variable or $(dirname ...) stands for is taken to be the script's folder, or this one. */
static bool find_script(struct scripts *scripts, const char *word, size_t length) {
    if (add_script(scripts, "", word, length))
        return true;
    const char *slash = strchr("$/", *word) ? memchr(word, '/', length) : word - 1;
    size_t rest = slash ? length - (slash + 1 - word) : 0;
    return rest > 0 && (add_script(scripts, scripts->folder, slash + 1, rest) ||
                        add_script(scripts, "", slash + 1, rest));
}

/* The file is the last word before the command ends, if a substitution has made several of it. */
static void find_sourced(struct scripts *scripts, const char *text) {
    static const char *const harmless[] = {"activate", "conda.sh", "mamba.sh", "bashrc", "profile"};
    size_t line = strcspn(text, ";&|\n");
    for (size_t i = 0; i < G_N_ELEMENTS(harmless); i++)
        if (has(text, line, harmless[i]))
            return;
    bool is_found = false, may_be_absent = !has(text, line, "$") && !has(text, line, "~");
    for (const char *word = text; (word += strspn(word, SEPARATORS)) < text + line;) {
        size_t length = strcspn(word, SEPARATORS);
        is_found |= find_script(scripts, word, length);
        word += length;
    }
    scripts->has_unknown |= !is_found && !may_be_absent;
}

static enum pythonpath_use read_text(struct scripts *scripts, const char *text) {
    for (const char *word = text, *gap = text; *(word += strspn(word, SEPARATORS)); gap = word) {
        size_t length = strcspn(word, SEPARATORS);
        bool is_command = gap == text || strcspn(gap, ";&|(\n") < (size_t)(word - gap) ||
                          ends_in(text, gap - text, "then");
        if (*word == '#' && is_command)
            length = strcspn(word, "\n");
        else if (is_word(word, length, "source") ||
                 (is_command && is_word(word, length, ".") && word[1] == ' ') ||
                 is_word(word, length, "--env-file"))
            find_sourced(scripts, word + length);
        else if (is_word(word, length, "make"))
            add_script(scripts, "", "Makefile", strlen("Makefile"));
        else if (ends_in(word, length, ".sh") || ends_in(word, length, ".env"))
            find_script(scripts, word, length);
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
    if (length < 2)
        return "";
    text[length] = '\0';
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
    scripts.folder = "";
    scripts.has_unknown = false;
    add_script(&scripts, "", program, strlen(program));
    enum pythonpath_use worst = read_text(&scripts, name), use;
    for (char *const *word = argv + 1; *word; word++) {
        if (strcmp(word[-1], "--env-file") == 0 ||
            (word == argv + 1 && ends_in(name, strlen(name), "sh")))
            add_script(&scripts, "", *word, strlen(*word));
        if ((use = read_text(&scripts, *word)) > worst)
            worst = use;
    }
    for (size_t i = 0; i < scripts.count; i++) {
        scripts.folder = scripts.paths[i];
        if ((use = read_text(&scripts, shell_script(scripts.paths[i]))) > worst)
            worst = use;
    }
    return scripts.has_unknown ? MAX(worst, PYTHONPATH_UNKNOWN) : worst;
}
