#include "os/log/queue.h"

#include <errno.h>
#include <glib.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/wait_meter.h"
#include "os/clock.h"
#include "os/process.h"

#define QUEUED_MAX_BYTES (4 << 20)
#define EXIT_WAIT_MS SECOND_MS

static struct {
    GMutex lock;
    GCond has_lines, is_written;
    GString *lines;
    pid_t owner; /* The process that has the thread, or 0. */
    struct wait_meter writes;
    uint64_t dropped, dropped_unsaid;
} queue;

static void write_whole(const char *bytes, size_t length) {
    while (length > 0) {
        ssize_t count = write(STDERR_FILENO, bytes, length);
        if (count < 0 && errno == EAGAIN)
            poll(&(struct pollfd){STDERR_FILENO, POLLOUT, 0}, 1, -1);
        else if (count < 0 && errno != EINTR)
            return;
        bytes += MAX(count, 0);
        length -= MAX(count, 0);
    }
}

/* Others may share the pipe, which keeps only a write of up to PIPE_BUF in one piece. */
static void write_lines(const GString *lines) {
    for (const char *at = lines->str, *end = at + lines->len; at < end;) {
        const char *last = memrchr(at, '\n', MIN(end - at, PIPE_BUF)) ?: strchr(at, '\n');
        write_whole(at, last + 1 - at);
        at = last + 1;
    }
}

static void append_stamped(const char *line) {
    g_string_append_printf(queue.lines, "%s %s\n",
                           timestamp_format(clock_read_ms(CLOCK_REALTIME)).text, line);
}

static GString *take_lines(void) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue.lock);
    wait_meter_end(&queue.writes, clock_now_ms());
    g_cond_signal(&queue.is_written);
    while (queue.lines->len == 0)
        g_cond_wait(&queue.has_lines, &queue.lock);
    if (queue.dropped_unsaid) {
        g_autofree char *note = g_strdup_printf(
            "%" PRIu64 " lines were dropped here, because stderr did not take them in time",
            queue.dropped_unsaid);
        append_stamped(note);
        queue.dropped_unsaid = 0;
    }
    wait_meter_begin(&queue.writes, clock_now_ms());
    GString *taken = queue.lines;
    queue.lines = g_string_new(NULL);
    return taken;
}

static void *run_writer(void *unused) {
    for (;;) {
        g_autoptr(GString) lines = take_lines();
        write_lines(lines);
    }
    return NULL;
}

static void wait_until_written(void) {
    if (queue.owner != getpid())
        return;
    int64_t deadline_us = g_get_monotonic_time() + EXIT_WAIT_MS * 1000;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue.lock);
    while ((queue.lines->len > 0 || queue.writes.is_waiting) &&
           g_cond_wait_until(&queue.is_written, &queue.lock, deadline_us))
        continue;
}

/* It takes no signal, not even the one that would stop a daemon for writing to a terminal. */
static bool start_writer(void) {
    sigset_t before = signals_block_all();
    pthread_t thread;
    int r = pthread_create(&thread, NULL, run_writer, NULL);
    signals_restore(&before);
    if (r != 0)
        return false;
    pthread_detach(thread);
    queue.owner = getpid();
    atexit(wait_until_written);
    return true;
}

void log_queue_add(const char *line) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue.lock);
    queue.lines = queue.lines ?: g_string_new(NULL);
    if (queue.lines->len >= QUEUED_MAX_BYTES) {
        queue.dropped++;
        queue.dropped_unsaid++;
        return;
    }
    append_stamped(line);
    if (queue.owner || start_writer()) {
        g_cond_signal(&queue.has_lines);
        return;
    }
    write_lines(queue.lines);
    g_string_truncate(queue.lines, 0);
}

int64_t log_queue_wait_ms(void) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue.lock);
    return wait_meter_read(&queue.writes, clock_now_ms());
}

uint64_t log_queue_dropped_lines(void) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue.lock);
    return queue.dropped;
}
