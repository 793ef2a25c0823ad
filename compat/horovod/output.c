#include "compat/horovod/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <time.h>

#include "common/lines.h"
#include "os/log.h"

struct output {
    const struct horovodrun_args *args;
    GHashTable *begun; /* The paths of the files that this run has written to. */
    struct log_throttle throttle;
};

struct output *output_new(const struct horovodrun_args *args, struct muster_error *err) {
    if (args->output_dir && g_mkdir_with_parents(args->output_dir, 0777) < 0) {
        muster_error_errno(err, errno, "--output-filename: cannot make %s", args->output_dir);
        return NULL;
    }
    struct output *output = g_new(struct output, 1);
    *output = (struct output){args, g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
    return output;
}

void output_free(struct output *output) {
    if (output)
        g_hash_table_unref(output->begun);
    g_free(output);
}

/* Files are not kept open, since there may be more ranks than descriptors. */
static void append_to_file(struct output *output, int rank, const char *stream,
                           const GString *text) {
    const struct horovodrun_args *args = output->args;
    int width = snprintf(NULL, 0, "%d", args->num_proc - 1);
    g_autofree char *folder = g_strdup_printf("%s/rank.%0*d", args->output_dir, width, rank);
    char *path = g_build_filename(folder, stream, NULL);
    bool is_new = g_hash_table_add(output->begun, path);
    if (is_new)
        g_mkdir_with_parents(folder, 0777);
    FILE *file = fopen(path, is_new ? "we" : "ae");
    bool is_written = file && fwrite(text->str, 1, text->len, file) == text->len;
    if ((file && fclose(file) != 0) || !is_written)
        log_throttled(&output->throttle, "cannot write to %s: %m", path);
}

void output_begin(struct output *output) {
    const struct horovodrun_args *args = output->args;
    g_autoptr(GString) nothing = g_string_new(NULL);
    int count = args->output_dir ? MIN(args->num_proc, args->max_proc) : 0;
    for (int rank = 0; rank < count; rank++) {
        append_to_file(output, rank, "stdout", nothing);
        append_to_file(output, rank, "stderr", nothing);
    }
}

static char *prefix_of(const struct output *output, const Wire__Output *lines, const char *stream) {
    char stamp[32] = "";
    struct tm now;
    if (output->args->stamps_output && localtime_r(&(time_t){time(NULL)}, &now))
        strftime(stamp, sizeof stamp, "%a %b %e %T %Y", &now);
    return lines->rank < 0 ? g_strdup_printf("%s[%s]<%s>:", stamp, lines->host, stream)
                           : g_strdup_printf("%s[%d]<%s>:", stamp, lines->rank, stream);
}

void output_show(const Wire__Output *lines, void *self) {
    struct output *output = self;
    const char *stream = lines->is_stderr ? "stderr" : "stdout";
    g_autofree char *prefix = prefix_of(output, lines, stream);
    g_autoptr(GString) text = g_string_new(NULL);
    struct lines rest = {(const char *)lines->lines.data, lines->lines.len};
    for (struct line line; lines_next(&rest, &line);) {
        g_string_append_len(g_string_append(text, prefix), line.text, (gssize)line.size);
        if (line.end == LINE_END_NONE)
            g_string_append_c(text, '\n');
    }
    if (lines->is_stderr)
        fflush(stdout);
    fwrite(text->str, 1, text->len, lines->is_stderr ? stderr : stdout);
    if (!output->args->output_dir || lines->rank < 0)
        return;
    append_to_file(output, lines->rank, stream, text);
    /* A rank has both files, even if one stays empty. */
    append_to_file(output, lines->rank, lines->is_stderr ? "stdout" : "stderr",
                   g_string_truncate(text, 0));
}
