#include "compat/torchrun/writer.h"

#include <errno.h>
#include <glib.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "os/log.h"

#define BEHIND_BYTES (1 << 20)

/* One without bytes closes its descriptor, and ends the thread if it has none. */
struct piece {
    int fd;
    size_t length;
    char bytes[];
};

static GAsyncQueue *pieces;
static GThread *thread;
static atomic_size_t queued_bytes;
static int stdout_closed_fd;
static struct event *stdout_closed;

static int write_whole(int fd, const char *bytes, size_t length) {
    while (length > 0) {
        ssize_t written = write(fd, bytes, length);
        if (written < 0 && errno == EAGAIN)
            poll(&(struct pollfd){fd, POLLOUT, 0}, 1, -1);
        else if (written < 0 && errno != EINTR)
            return -errno;
        bytes += MAX(written, 0);
        length -= MAX(written, 0);
    }
    return 0;
}

static void report_error(int fd, int cause) {
    static bool has_reported;
    if (fd == STDOUT_FILENO && cause == EPIPE) {
        eventfd_write(stdout_closed_fd, 1);
    } else if (cause != EPIPE && !has_reported) {
        has_reported = true;
        dprintf(STDERR_FILENO, "muster: some of the ranks' output is lost: %s\n",
                g_strerror(cause));
    }
}

static void *write_pieces(void *unused) {
    for (;;) {
        g_autofree struct piece *piece = g_async_queue_pop(pieces);
        if (piece->fd < 0)
            return NULL;
        int r = write_whole(piece->fd, piece->bytes, piece->length);
        if (r < 0)
            report_error(piece->fd, -r);
        if (piece->length == 0)
            close(piece->fd);
        queued_bytes -= sizeof *piece + piece->length;
    }
}

static void push(int fd, const char *bytes, size_t length) {
    struct piece *piece = g_malloc(sizeof *piece + length);
    *piece = (struct piece){fd, length};
    memcpy(piece->bytes, bytes, length);
    queued_bytes += sizeof *piece + length;
    g_async_queue_push(pieces, piece);
}

static void queue_log_line(const char *line) {
    g_autofree char *text = g_strconcat("muster: ", line, "\n", NULL);
    push(STDERR_FILENO, text, strlen(text));
}

void writer_start(struct event_base *base, event_callback_fn on_stdout_closed, void *context) {
    stdout_closed_fd = eventfd(0, EFD_CLOEXEC);
    stdout_closed = event_new(base, stdout_closed_fd, EV_READ, on_stdout_closed, context);
    event_add(stdout_closed, NULL);
    pieces = g_async_queue_new();
    thread = g_thread_new("writer", write_pieces, NULL);
    log_set_sink(queue_log_line);
}

void writer_stop(void) {
    log_set_sink(NULL);
    push(-1, "", 0);
    g_thread_join(thread);
    g_clear_pointer(&pieces, g_async_queue_unref);
    g_clear_pointer(&stdout_closed, event_free);
    close(stdout_closed_fd);
}

void writer_write(int fd, const char *bytes, size_t length) {
    if (fd >= 0 && length > 0)
        push(fd, bytes, length);
}

void writer_close(int fd) {
    if (fd >= 0)
        push(fd, "", 0);
}

bool writer_is_behind(void) {
    return queued_bytes > BEHIND_BYTES;
}
