/* worker/rank/checkpoint_probe.h and worker/rank/notice_file.h. */
#include "os/clock.h"
#include "tests/sim/seams/seams.h"
#include "worker/rank/checkpoint_probe.h"
#include "worker/rank/notice_file.h"

struct checkpoint_probe {
    checkpoint_probe_fn *on_looked;
    void *context;
    struct event *done;
    GArray *keepers;
};

static void on_done(evutil_socket_t fd, short what, void *self) {
    struct checkpoint_probe *probe = self;
    g_autoptr(GArray) writers = g_array_new(FALSE, FALSE, sizeof(struct checkpoint_writer));
    for (guint i = 0; i < probe->keepers->len; i++) {
        struct trainer *trainer = trainer_of(g_array_index(probe->keepers, pid_t, i));
        struct checkpoint_writer writer = {trainer->pid, trainer->workload->habit != NOTICE_KILLS};
        if (trainer_is_writing(trainer))
            g_array_append_val(writers, writer);
    }
    probe->on_looked(probe->context, (void *)writers->data, writers->len);
}

struct checkpoint_probe *checkpoint_probe_new(struct event_base *base, int64_t long_open_ms,
                                              checkpoint_probe_fn *on_looked, void *context) {
    struct checkpoint_probe *probe = g_new(struct checkpoint_probe, 1);
    *probe = (struct checkpoint_probe){on_looked, context, evtimer_new(base, on_done, probe),
                                       g_array_new(FALSE, FALSE, sizeof(pid_t))};
    return probe;
}

void checkpoint_probe_free(struct checkpoint_probe *probe) {
    if (!probe)
        return;
    event_free(probe->done);
    g_array_unref(probe->keepers);
    g_free(probe);
}

void checkpoint_probe_look(struct checkpoint_probe *probe, const pid_t *keepers, size_t count,
                           int signo) {
    g_array_append_vals(g_array_set_size(probe->keepers, 0), keepers, count);
    timer_after(probe->done, roll(0, 20));
}

void notice_file_reset(const char *path) {
}

int notice_file_write(const char *path, const char *text, uid_t owner) {
    return 0;
}

bool notice_file_may_be_watched(const char *path) {
    return false;
}
