/* muster_open and muster_free. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "client/abort/gloo_waits.h"
#include "client/abort/guard.h"
#include "client/base.h"
#include "client/channel.h"
#include "client/handle.h"
#include "client/hooks.h"
#include "client/listener.h"
#include "client/store.h"
#include "os/cleanup.h"

/* The agent talks to one at a time. */
static struct muster *_Atomic opened;

/* A child that kept the socket would hold the rank's connection open after its parent had gone. */
static void detach_in_child(void) {
    struct muster *muster = atomic_exchange(&opened, NULL);
    if (!muster)
        return;
    muster->is_inherited = true;
    muster_close(&muster->agent_fd);
}

static void watch_for_forks(void) {
    pthread_atfork(NULL, NULL, detach_in_child);
}

static int read_device(int *ret) {
    const char *text = getenv("MUSTER_DEVICE");
    char *end = NULL;
    long device = text && *text ? strtol(text, &end, 10) : -1;
    if ((end && *end) || device < -1 || device > INT_MAX)
        return failure(-EINVAL, "MUSTER_DEVICE is '%s', not a CUDA index; leave it to muster",
                       text);
    *ret = (int)device;
    return 0;
}

static int start(struct muster *muster) {
    int r = read_device(&muster->device);
    if (r < 0)
        return r;
    muster->guard = guard_new();
    muster->store = store_new();
    if (!muster->guard || !muster->store)
        return out_of_memory();
    muster->reset_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (muster->reset_fd < 0)
        return system_failure(-errno, "cannot make an eventfd");
    struct muster *none = NULL;
    if (!atomic_compare_exchange_strong(&opened, &none, muster))
        return failure(-EBUSY, "this process has called muster_open already; share that handle");
    r = channel_open(muster);
    return r < 0 ? r : listener_start(muster);
}

int muster_open(struct muster **ret) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_for_forks);
    struct muster *muster = malloc(sizeof *muster);
    if (!muster)
        return out_of_memory();
    *muster = (struct muster){
        .agent_fd = -1,
        .reset_fd = -1,
        .owes_resumed = true,
        .send_lock = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
    };
    int r = start(muster);
    if (r < 0) {
        muster_free(muster);
        return r;
    }
    *ret = muster;
    return 0;
}

static void stop_threads(struct muster *muster) {
    pthread_mutex_lock(&muster->lock);
    muster->is_closing = true;
    pthread_cond_broadcast(&muster->changed);
    pthread_mutex_unlock(&muster->lock);
    if (muster->agent_fd >= 0)
        shutdown(muster->agent_fd, SHUT_RDWR);
    thread_finish(&muster->listener);
    thread_finish(&muster->hook_thread);
    thread_finish(&muster->progress_thread);
}

void muster_free(struct muster *muster) {
    /* A fork may have caught another thread in the middle of changing it. */
    if (!muster || muster->is_inherited)
        return;
    stop_threads(muster);
    struct muster *self = muster;
    atomic_compare_exchange_strong(&opened, &self, NULL);
    muster_close(&muster->agent_fd);
    muster_close(&muster->reset_fd);
    if (muster->pulse)
        munmap(muster->pulse, PULSE_BYTES);
    guard_free(muster->guard);
    if (muster->place)
        gloo_waits_allow();
    store_free(muster->store);
    hooks_free(muster);
    cache_clear(&muster->cache);
    rank__to_rank__free_unpacked(muster->place, NULL);
    free(muster->variables);
    free(muster);
}
