#include "tests/unit/discovery/fixture.h"

#include <unistd.h>

#include "common/text.h"
#include "os/files.h"

char *hosts_format(const struct discovered_host *hosts, size_t count) {
    GString *text = g_string_new(NULL);
    for (size_t i = 0; i < count; i++) {
        g_string_append_printf(text, "%s%s", i ? " " : "", hosts[i].name);
        if (hosts[i].slots != DISCOVERY_NO_CAP)
            g_string_append_printf(text, "=%d", hosts[i].slots);
    }
    return g_string_free(text, FALSE);
}

static void on_hosts(const struct discovered_host *hosts, size_t count, void *self) {
    struct fixture *f = self;
    g_free(f->hosts);
    f->hosts = hosts_format(hosts, count);
    g_string_append_printf(f->lists, "[%s]", f->hosts);
}

static void on_failure(const char *message, void *self) {
    struct fixture *f = self;
    g_free(f->failure);
    f->failure = g_strconcat("failed: ", message, NULL);
    f->failures++;
}

const struct discovery_observer fixture_observer = {on_hosts, on_failure};

int fixture_setup(void **state) {
    signal(SIGPIPE, SIG_IGN); /* As in the muster binary. */
    struct fixture *f = *state = g_new0(struct fixture, 1);
    f->base = event_base_new();
    f->dir = g_dir_make_tmp("muster-discovery-XXXXXX", NULL);
    f->lists = g_string_new(NULL);
    return f->dir ? chdir(f->dir) : -1;
}

int fixture_teardown(void **state) {
    struct fixture *f = *state;
    fixture_reset(f);
    event_base_free(f->base);
    remove_tree(f->dir);
    g_free(f->dir);
    g_string_free(f->lists, TRUE);
    g_free(f);
    return chdir("/");
}

void fixture_turn(struct fixture *f, int64_t deadline_ms, const char *awaited) {
    if (clock_now_ms() > deadline_ms)
        fail_msg("gave up on %s; lists: %.200s; %s", awaited, f->lists->str, f->failure ?: "");
    event_base_loopexit(f->base, &(struct timeval){.tv_usec = 2000});
    event_base_dispatch(f->base);
}

void fixture_reset(struct fixture *f) {
    g_clear_pointer(&f->discovery, discovery_free);
    g_string_truncate(f->lists, 0);
    text_replace(&f->hosts, NULL);
    text_replace(&f->failure, NULL);
    f->failures = 0;
}

static void start(struct fixture *f, const char *source, int64_t interval_ms, int64_t timeout_ms) {
    fixture_reset(f);
    struct muster_error err;
    f->discovery =
        discovery_start(f->base, source, interval_ms, timeout_ms, &fixture_observer, f, &err);
    if (!f->discovery)
        fail_msg("%s", err.message);
}

void fixture_watch(struct fixture *f, const char *source, int64_t timeout_ms) {
    start(f, source, POLL_INTERVAL_MS, timeout_ms);
}

const char *fixture_poll(struct fixture *f, const char *source) {
    start(f, source, HOUR_MS, PATIENCE_MS);
    await(f, f->hosts || f->failure);
    return f->hosts ?: f->failure;
}

void file_put(const char *path, const char *text) {
    assert_true(
        g_file_set_contents_full(path, text, -1, G_FILE_SET_CONTENTS_CONSISTENT, 0700, NULL));
}

static char *read_or_empty(const char *path) {
    char *text = NULL;
    return g_file_get_contents(path, &text, NULL, NULL) ? text : g_strdup("");
}

bool file_has(const char *path, const char *part) {
    g_autofree char *text = read_or_empty(path);
    return strstr(text, part);
}

unsigned file_count_lines(const char *path) {
    g_autofree char *text = read_or_empty(path);
    unsigned lines = 0;
    for (const char *at = text; *at; at++)
        lines += *at == '\n';
    return lines;
}

pid_t file_read_pid(const char *path) {
    g_autofree char *text = read_or_empty(path);
    return strchr(text, '\n') ? (int)strtol(text, NULL, 10) : 0;
}

bool process_is_gone(pid_t pid) {
    g_autofree char *path = g_strdup_printf("/proc/%d/stat", pid);
    g_autofree char *stat = read_or_empty(path);
    return !*stat || strstr(stat, ") Z ");
}
