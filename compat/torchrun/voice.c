#include "compat/torchrun/voice.h"

#include <jansson.h>
#include <stdio.h>

#include "compat/torchrun/writer.h"
#include "os/log.h"

/* Lines may quote a rank, so each term is long enough to be muster's own. */
static GString *reword(const char *text) {
    static const char *const terms[][2] = {
        {"start 'muster coordinator' there, or check --coordinator and its --listen",
         "start the node or the 'muster coordinator' that is to host it, or check the endpoint"},
        {"check --coordinator", "check the endpoint"},
        {"copy the coordinator's token file there, or name it with --token-file",
         "give every node the same secret: the token of your 'muster coordinator', or else the "
         "output of 'openssl rand -hex 32'"},
        {"--reset-limit 0 allows no more resets",
         "with a fixed --nnodes, --max-restarts 0 allows no restart"},
        {", and --max-failures is ", ", and --max-restarts is "},
        {"(--elastic-timeout): ", "(join_timeout): "},
    };
    GString *reworded = g_string_new(text);
    for (size_t i = 0; i < G_N_ELEMENTS(terms); i++)
        g_string_replace(reworded, terms[i][0], terms[i][1], 0);
    return reworded;
}

void voice_say(const char *line) {
    g_autoptr(GString) text = reword(line);
    fprintf(stderr, "muster: %s\n", text->str);
}

void voice_queue(const char *line) {
    g_autoptr(GString) text = reword(line);
    g_string_append_c(g_string_prepend(text, "muster: "), '\n');
    writer_write(STDERR_FILENO, text->str, text->len);
}

static void write_error_file(const char *path, const Wire__JobEnd *end) {
    g_autoptr(GString) detail = reword(end->detail);
    g_autofree char *now = g_strdup_printf("%lld", (long long)time(NULL));
    json_auto_t *record =
        json_pack("{s:{s:s, s:i, s:{s:s, s:s}}}", "message", "message", detail->str, "errorCode",
                  end->exit_code, "extraInfo", "py_callstack", end->last_words, "timestamp", now);
    g_autofree char *folder = g_path_get_dirname(path);
    if (g_mkdir_with_parents(folder, 0777) < 0 || json_dump_file(record, path, 0) < 0)
        log_line("cannot write to %s: %m; check TORCHELASTIC_ERROR_FILE", path);
}

void voice_tell_end(const Wire__JobEnd *end) {
    g_auto(GStrv) lines = g_strsplit(end->last_words, "\n", -1);
    if (strchr(end->last_words, '\n')) {
        log_line("the last words of the rank at fault:");
        for (char **line = lines; *line; line++)
            log_line("  %s", *line);
    }
    if (*end->state)
        log_line("the job %s: %s", end->exit_code ? "failed" : end->state, end->detail);
    else
        log_line("%s", end->detail);
    const char *error_file = g_getenv("TORCHELASTIC_ERROR_FILE");
    if (end->exit_code && error_file && *error_file)
        write_error_file(error_file, end);
}
