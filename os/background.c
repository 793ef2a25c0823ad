#include "os/background.h"

#include <errno.h>
#include <glib.h>
#include <sys/eventfd.h>

#include "os/cleanup.h"

struct background {
    const struct background_task *task;
    void *data;
    int finished_fd;
    struct event *finished;
};

static void background_clear(void *self) {
    struct background *background = self;
    background->task->release(background->data);
    muster_close(&background->finished_fd);
}

static void *run_work(void *self) {
    struct background *background = self;
    background->task->work(background->data);
    eventfd_write(background->finished_fd, 1);
    g_atomic_rc_box_release_full(background, background_clear);
    return NULL;
}

static void on_finished(evutil_socket_t fd, short what, void *self) {
    struct background *background = self;
    background->task->done(background->data);
    background_abandon(background);
}

struct background *background_start(struct event_base *base, const struct background_task *task,
                                    void *data, struct muster_error *err) {
    int fd = eventfd(0, EFD_CLOEXEC);
    if (fd < 0) {
        muster_error_errno(err, errno, "cannot start a thread");
        task->release(data);
        return NULL;
    }
    struct background *background = g_atomic_rc_box_new0(struct background);
    *background =
        (struct background){task, data, fd, event_new(base, fd, EV_READ, on_finished, background)};
    g_autoptr(GError) error = NULL;
    GThread *thread =
        g_thread_try_new("background", run_work, g_atomic_rc_box_acquire(background), &error);
    if (!thread) {
        muster_error_format(err, "cannot start a thread: %s", error->message);
        g_atomic_rc_box_release(background);
        background_abandon(background);
        return NULL;
    }
    g_thread_unref(thread);
    event_add(background->finished, NULL);
    return background;
}

void background_finish(struct background *background) {
    if (!background)
        return;
    for (eventfd_t count; eventfd_read(background->finished_fd, &count) < 0 && errno == EINTR;)
        continue;
    on_finished(-1, 0, background);
}

void background_abandon(struct background *background) {
    if (!background)
        return;
    event_free(background->finished);
    g_atomic_rc_box_release_full(background, background_clear);
}
