#include "os/thread/ticker.h"

#include <errno.h>

struct ticker {
    int64_t pause_ms;
    bool (*tick)(void *data);
    void *data;
    GDestroyNotify release;
};

static void *run(void *self) {
    g_autofree struct ticker *ticker = self;
    do
        g_usleep(ticker->pause_ms * 1000);
    while (ticker->tick(ticker->data));
    ticker->release(ticker->data);
    return NULL;
}

int ticker_start(int64_t pause_ms, bool (*tick)(void *data), void *data, GDestroyNotify release,
                 struct muster_error *err) {
    struct ticker *ticker = g_new(struct ticker, 1);
    *ticker = (struct ticker){pause_ms, tick, data, release};
    g_autoptr(GError) error = NULL;
    GThread *thread = g_thread_try_new("ticker", run, ticker, &error);
    if (thread) {
        g_thread_unref(thread);
        return 0;
    }
    g_free(ticker);
    release(data);
    return muster_error_set(err, -EAGAIN, "cannot start a thread: %s", error->message);
}
