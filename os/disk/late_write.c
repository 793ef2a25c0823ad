#include "os/disk/late_write.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <stdio.h>

#include "common/wait_meter.h"
#include "os/cleanup.h"
#include "os/clock.h"
#include "os/process.h"

#define PATIENCE_MS INT64_C(500)

struct request {
    char *path, *draft, *text;
    uid_t owner;
    bool is_cancelled, is_renaming;
    int result;
};

static struct {
    GMutex lock;
    GCond changed;
    GThreadPool *writer;
    GQueue requests; /* That are not done. */
    struct wait_meter writes;
} shared;

static void request_clear(void *self) {
    struct request *request = self;
    g_free(request->path);
    g_free(request->draft);
    g_free(request->text);
}

static int write_draft(const struct request *request) {
    MUSTER_AUTOCLOSE int fd = open(request->draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0 || (request->owner && fchown(fd, request->owner, -1) < 0))
        return -errno;
    ssize_t length = write(fd, request->text, strlen(request->text));
    return length < 0 ? -errno : length < (ssize_t)strlen(request->text) ? -ENOSPC : 0;
}

static void carry_out(void *self, void *unused) {
    struct request *request = self;
    int r = write_draft(request);
    g_mutex_lock(&shared.lock);
    request->is_renaming = r == 0 && !request->is_cancelled;
    g_mutex_unlock(&shared.lock);
    if (request->is_renaming && rename(request->draft, request->path) < 0)
        r = -errno;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&shared.lock);
    request->result = r;
    g_queue_remove(&shared.requests, request);
    g_atomic_rc_box_release_full(request, request_clear);
    wait_meter_end(&shared.writes, clock_now_ms());
    if (shared.requests.length > 0)
        wait_meter_begin(&shared.writes, clock_now_ms());
    g_cond_broadcast(&shared.changed);
}

/* The thread stays, so that a stop need not wait for one to start. */
static bool start_writer(void) {
    g_autoptr(GError) error = NULL;
    sigset_t before = signals_block_all();
    shared.writer = g_thread_pool_new(carry_out, NULL, 1, TRUE, &error);
    signals_restore(&before);
    if (error && shared.writer)
        g_thread_pool_free(g_steal_pointer(&shared.writer), TRUE, FALSE);
    return shared.writer;
}

int late_write(const char *path, const char *draft, const char *text, uid_t owner) {
    struct request *request = g_atomic_rc_box_new(struct request);
    *request = (struct request){g_strdup(path), g_strdup(draft), g_strdup(text), owner,
                                .result = -EINPROGRESS};
    g_mutex_lock(&shared.lock);
    bool is_behind = shared.requests.length > 0;
    if (!is_behind)
        wait_meter_begin(&shared.writes, clock_now_ms());
    g_queue_push_tail(&shared.requests, g_atomic_rc_box_acquire(request));
    g_mutex_unlock(&shared.lock);
    if (shared.writer || start_writer())
        g_thread_pool_push(shared.writer, request, NULL);
    else
        carry_out(request, NULL);

    int64_t deadline_us = g_get_monotonic_time() + PATIENCE_MS * 1000;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&shared.lock);
    while (!is_behind && request->result == -EINPROGRESS &&
           g_cond_wait_until(&shared.changed, &shared.lock, deadline_us))
        continue;
    int r = request->result;
    g_atomic_rc_box_release_full(request, request_clear);
    return r;
}

void late_write_cancel(const char *path) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&shared.lock);
    for (GList *at = shared.requests.head; at; at = at->next) {
        struct request *request = at->data;
        request->is_cancelled |= g_str_equal(request->path, path);
    }
    for (const struct request *first; (first = g_queue_peek_head(&shared.requests)) &&
                                      first->is_cancelled && first->is_renaming;)
        g_cond_wait(&shared.changed, &shared.lock);
}

int64_t late_write_wait_ms(void) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&shared.lock);
    return wait_meter_read(&shared.writes, clock_now_ms());
}
