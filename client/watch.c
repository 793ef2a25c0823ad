#include "client/watch.h"

#include <time.h>

#include "client/base.h"
#include "client/channel.h"
#include "client/handle.h"

void muster_heartbeat(struct muster *muster, int64_t step) {
    if (muster->is_inherited)
        return;
    struct pulse *pulse = muster->pulse;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    int64_t beat_ms = now.tv_sec * 1000 + now.tv_nsec / 1000000;
    bool is_first = muster->owes_resumed && atomic_exchange(&muster->owes_resumed, false);
    if (is_first) {
        pulse->first_beat_ms = beat_ms;
        pulse->first_step = step;
    }
    atomic_store_explicit(&pulse->beat_ms, beat_ms, memory_order_relaxed);
    atomic_store_explicit(&pulse->step, step, memory_order_relaxed);
    atomic_fetch_add_explicit(&pulse->beats, 1, memory_order_release);
    if (is_first)
        SEND(muster, RESUMED, resumed, &(Rank__Resumed)RANK__RESUMED__INIT);
}

void muster_watch_pause(struct muster *muster, int64_t duration_ms) {
    if (muster->is_inherited)
        return;
    int64_t now = now_ms();
    bool is_for_ever = duration_ms < 0 || duration_ms > PULSE_FOR_EVER - now;
    muster->pulse->paused_until_ms = is_for_ever ? PULSE_FOR_EVER : now + duration_ms;
}

void muster_watch_resume(struct muster *muster) {
    muster_watch_pause(muster, 0);
}

static void answer(struct muster *muster, uint32_t serial, int64_t collectives) {
    Rank__Progress progress = RANK__PROGRESS__INIT;
    progress.serial = serial;
    progress.collectives = collectives;
    SEND(muster, PROGRESS, progress, &progress);
}

/* Lets go of the lock meanwhile. */
static void count_and_answer(struct muster *muster) {
    int64_t (*count)(void *) = muster->count_progress;
    void *context = muster->progress_context;
    uint32_t serial = muster->probe_serial;
    muster->is_probed = false;
    muster->is_counting = true;
    pthread_mutex_unlock(&muster->lock);
    answer(muster, serial, count ? count(context) : -1);
    pthread_mutex_lock(&muster->lock);
    muster->is_counting = false;
    pthread_cond_broadcast(&muster->changed);
}

static void *answer_probes(void *context) {
    struct muster *muster = context;
    HOLD(&muster->lock);
    while (!muster->is_closing) {
        if (muster->is_probed)
            count_and_answer(muster);
        else
            pthread_cond_wait(&muster->changed, &muster->lock);
    }
    return NULL;
}

void watch_probe(struct muster *muster, uint32_t serial) {
    if (!muster->count_progress || !muster->progress_thread.is_started) {
        answer(muster, serial, -1);
        return;
    }
    muster->is_probed = true;
    muster->probe_serial = serial;
    pthread_cond_broadcast(&muster->changed);
}

void muster_set_progress(struct muster *muster, int64_t (*count)(void *context), void *context) {
    if (muster->is_inherited)
        return;
    HOLD(&muster->lock);
    /* The caller may be about to free the old context. */
    while (muster->is_counting)
        pthread_cond_wait(&muster->changed, &muster->lock);
    muster->count_progress = count;
    muster->progress_context = context;
    if (count)
        thread_start(&muster->progress_thread, "muster-progress", answer_probes, muster);
}
