#include "discovery/sources/script.h"

#include <fcntl.h>

#include "discovery/host_text.h"
#include "os/cleanup.h"
#include "os/command.h"

/* Of such a script a shell says only that it was "not found". */
static bool is_saved_with_crlf(const char *line) {
    g_auto(GStrv) words = NULL;
    if (!g_shell_parse_argv(line, NULL, &words, NULL))
        return false;
    g_autofree char *path = g_find_program_in_path(words[0]);
    MUSTER_AUTOCLOSE int fd = path ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    char head[256] = "";
    return fd >= 0 && read(fd, head, sizeof head - 1) > 0 &&
           g_regex_match_simple("^#![^\\r\\n]*\\r", head, G_REGEX_RAW, 0);
}

static int script_poll(struct query *query, GHashTable *list, struct muster_error *err) {
    g_autofree char *name = g_strdup_printf("`%.200s`", query->argument);
    struct command_spec command = {
        .name = name,
        .argv = (char *[]){"/bin/sh", "-c", query->argument, NULL},
        .timeout_ms = query->timeout_ms,
    };
    g_autofree char *output = NULL;
    int r = command_run(&command, query->stop, &output, err);
    if (r < 0 && is_saved_with_crlf(query->argument))
        return muster_error_set(err, r,
                                "%s cannot run, because its lines end in carriage returns; save it "
                                "with Unix line ends",
                                name);
    if (r < 0)
        return r;
    g_autofree char *origin = g_strconcat("the output of ", name, NULL);
    return host_text_parse(output, origin, HOST_REPEATS_IGNORED_IF_EQUAL, list, err);
}

const struct source source_script = {.scheme = "script", .poll = script_poll};
