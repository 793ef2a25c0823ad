#include "compat/torchrun/logs.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>

#include "common/lines.h"
#include "compat/torchrun/writer.h"
#include "os/clock.h"
#include "os/log.h"

/* A line is kept whole unless its end takes longer than this, as a prompt's does. */
#define LINE_WAIT_MS 50
#define TEED_LINE_WAIT_MS 500
#define LINE_MAX_BYTES (1 << 20)

static const char *const stream_names[] = {"stdout", "stderr"};

struct logs {
    struct event_base *base;
    const struct log_plan *plan;
    const char *id;
    char *root, *run_dir, *attempt_dir;
    int attempt;
    int filtered_fds[2];
    struct log_throttle throttle;
};

struct stream {
    struct logs *logs;
    const struct dedicated_rank *rank;
    bool is_stderr, is_teed, is_shown;
    int file_fd;
    GString *unfinished;
    bool is_after_cut; /* So the line has had its end already. */
    struct event *flush_timer;
};

struct logs *logs_new(struct event_base *base, const struct log_plan *plan, const char *id,
                      struct muster_error *err) {
    g_autofree char *root = NULL;
    if (plan->dir && *plan->dir) {
        root = g_strdup(plan->dir);
        if (g_mkdir_with_parents(root, 0777) < 0 || access(root, W_OK) < 0) {
            muster_error_errno(err, errno, "--log-dir: cannot write to %s", root);
            return NULL;
        }
    } else if (plan->dir && !(root = g_dir_make_tmp("torchelastic_XXXXXX", NULL))) {
        return muster_error_set(err, NULL, "cannot make a folder in %s; give a --log-dir",
                                g_get_tmp_dir());
    }
    struct logs *logs = g_new(struct logs, 1);
    *logs = (struct logs){base, plan, id, g_steal_pointer(&root), .filtered_fds = {-1, -1}};
    return logs;
}

static int remove_if_empty(const char *path, const struct stat *info, int type, struct FTW *walk) {
    rmdir(path);
    return 0;
}

void logs_free(struct logs *logs) {
    if (!logs)
        return;
    if (logs->root && !*logs->plan->dir) {
        nftw(logs->root, remove_if_empty, 8, FTW_DEPTH | FTW_PHYS);
        if (g_file_test(logs->root, G_FILE_TEST_EXISTS))
            log_line("the ranks' files are in %s", logs->root);
    }
    g_free(logs->root);
    g_free(logs->run_dir);
    g_free(logs->attempt_dir);
    g_free(logs);
}

void logs_begin_run(struct logs *logs) {
    g_clear_pointer(&logs->run_dir, g_free);
    g_clear_pointer(&logs->attempt_dir, g_free);
}

static int open_log(struct logs *logs, const char *dir, const char *prefix, bool is_stderr) {
    g_autofree char *path = g_strdup_printf("%s/%s%s.log", dir, prefix, stream_names[is_stderr]);
    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (fd < 0)
        log_throttled(&logs->throttle, "cannot write to %s: %m; check --log-dir", path);
    return fd;
}

static void enter_attempt(struct logs *logs, int attempt) {
    if (logs->attempt_dir && logs->attempt == attempt)
        return;
    if (!logs->run_dir) {
        g_autofree char *id = g_strdelimit(g_strndup(logs->id, 200), "/", '_');
        logs->run_dir = g_strdup_printf("%s/%s_XXXXXX", logs->root, id);
        g_mkdtemp(logs->run_dir);
    }
    g_free(logs->attempt_dir);
    logs->attempt = attempt;
    logs->attempt_dir = g_strdup_printf("%s/attempt_%d", logs->run_dir, attempt);
    g_mkdir_with_parents(logs->attempt_dir, 0777);
    for (int i = 0; i < 2; i++) {
        writer_close(logs->filtered_fds[i]);
        if (logs->plan->filters[i])
            logs->filtered_fds[i] = open_log(logs, logs->attempt_dir, "filtered_", i);
    }
}

static char *line_prefix(const struct stream *stream) {
    const struct log_plan *plan = stream->logs->plan;
    g_autofree char *role = g_strconcat("role_name=", plan->role, NULL);
    g_autofree char *host = g_strconcat("hostname=", g_get_host_name(), NULL);
    g_autofree char *local_rank = g_strdup_printf("local_rank=%d", stream->rank->slot);
    g_autofree char *rank = g_strdup_printf("rank=%d", stream->rank->rank);
    return template_substitute(plan->prefix, (char *[]){role, host, local_rank, rank, NULL});
}

static bool matches_filter(const char *line, size_t length, char **filters) {
    for (; filters && *filters; filters++)
        if (memmem(line, length, *filters, strlen(*filters)))
            return true;
    return false;
}

/* Each state of a progress bar is a line of its own, so that it gets the prefix. */
static void show_teed(struct stream *stream, struct lines rest) {
    const struct logs *logs = stream->logs;
    g_autofree char *prefix = line_prefix(stream);
    g_autoptr(GString) shown = g_string_sized_new(2 * rest.size);
    g_autoptr(GString) filtered = g_string_new(NULL);
    for (struct line line; lines_next(&rest, &line); stream->is_after_cut = false) {
        if (stream->is_after_cut && line.length == 0)
            continue;
        size_t start = shown->len;
        g_string_append_len(g_string_append(shown, prefix), line.text, (gssize)line.length);
        g_string_append_c(shown, '\n');
        if (matches_filter(line.text, line.length, logs->plan->filters[stream->is_stderr]))
            g_string_append_len(filtered, shown->str + start, (gssize)(shown->len - start));
    }
    writer_write(STDOUT_FILENO + stream->is_stderr, shown->str, shown->len);
    writer_write(logs->filtered_fds[stream->is_stderr], filtered->str, filtered->len);
}

static void show(struct stream *stream, size_t length) {
    if (stream->is_teed)
        show_teed(stream, (struct lines){stream->unfinished->str, length});
    else
        writer_write(STDOUT_FILENO + stream->is_stderr, stream->unfinished->str, length);
    g_string_erase(stream->unfinished, 0, (gssize)length);
}

/* What follows a teed piece gets a prefix again, and so needs a line of its own. */
static void show_unfinished(struct stream *stream) {
    if (stream->unfinished->len == 0)
        return;
    show(stream, stream->unfinished->len);
    stream->is_after_cut = true;
}

static void on_flush_timer(evutil_socket_t fd, short what, void *stream) {
    show_unfinished(stream);
}

void logs_add(struct dedicated_rank *rank, bool is_stderr, const char *bytes, size_t length) {
    struct stream *stream = (struct stream *)rank->data + is_stderr;
    writer_write(stream->file_fd, bytes, length);
    if (!stream->is_shown)
        return;
    GString *held = stream->unfinished;
    size_t whole = lines_append(held, bytes, length);
    if (!stream->is_teed) {
        /* Without a prefix, only a newline makes it safe for another rank's line to follow. */
        const char *newline = memrchr(held->str + held->len - length, '\n', length);
        whole = newline ? (size_t)(newline + 1 - held->str) : 0;
    }
    if (whole > 0 || held->len > LINE_MAX_BYTES) {
        if (whole > 0)
            show(stream, whole);
        else
            show_unfinished(stream);
        evtimer_del(stream->flush_timer);
    }
    if (held->len > 0 && !evtimer_pending(stream->flush_timer, NULL))
        timer_after(stream->flush_timer, stream->is_teed ? TEED_LINE_WAIT_MS : LINE_WAIT_MS);
}

void logs_open_rank(struct logs *logs, struct dedicated_rank *rank) {
    const struct routes *routes = &logs->plan->routes[rank->slot % logs->plan->nproc];
    g_autofree char *dir = NULL;
    if (logs->root) {
        enter_attempt(logs, rank->attempt);
        dir = g_strdup_printf("%s/%d", logs->attempt_dir, rank->slot);
        g_mkdir_with_parents(dir, 0777);
        rank->error_file = g_build_filename(dir, "error.json", NULL);
        unlink(rank->error_file);
    }
    struct stream *streams = rank->data = g_new(struct stream, 2);
    for (int i = 0; i < 2; i++) {
        bool is_teed = routes->teed >> i & 1, is_kept = is_teed || (routes->redirected >> i & 1);
        streams[i] = (struct stream){
            logs,
            rank,
            .is_stderr = i,
            .is_teed = is_teed,
            .is_shown = !routes->is_hidden && (is_teed || !is_kept),
            .file_fd = is_kept && dir ? open_log(logs, dir, "", i) : -1,
            .unfinished = g_string_new(NULL),
            .flush_timer = evtimer_new(logs->base, on_flush_timer, &streams[i]),
        };
    }
}

void logs_close_rank(struct dedicated_rank *rank) {
    struct stream *streams = rank->data;
    for (int i = 0; i < 2; i++) {
        show_unfinished(&streams[i]);
        writer_close(streams[i].file_fd);
        g_string_free(streams[i].unfinished, TRUE);
        event_free(streams[i].flush_timer);
    }
    g_free(streams);
    g_free(rank->error_file);
}
