/* The handle that muster_open gives. It has up to three lasting threads: the listener, which calls
 * none of the user's code, one that runs hooks, and one that calls the progress callback. */
#pragma once

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "client/base.h"
#include "client/cache.h"
#include "client/include/muster.h"
#include "proto/pulse.h"
#include "proto/rank.pb-c.h"

/* In the order in which a rank goes round them. */
enum phase {
    PHASE_IDLE,
    PHASE_WAITING, /* It has sent a Join. */
    PHASE_RUNNING,
    PHASE_ABORTING,
    PHASE_ABORTED, /* The rest of the sequence waits for muster_join. */
    PHASE_FAILED,  /* A hook has failed, so the agent is about to kill the process. */
};

struct muster {
    int agent_fd, reset_fd, device;
    struct pulse *pulse;
    bool is_inherited; /* This is a forked child, in which the locks and threads mean nothing. */
    _Atomic enum muster_reset reset;
    atomic_bool owes_resumed;
    struct guard *guard;
    struct store *store;
    pthread_mutex_t send_lock;

    /* It covers all that follows, and is taken before any other. */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct thread listener, hook_thread, progress_thread;
    enum phase phase;
    bool is_joining, is_closing, is_dismissed, is_refused;
    char cause[1024], dismissal[256];

    Rank__ToRank *place; /* The view points into it. */
    const char **variables;
    struct muster_view view;

    struct hook *hooks, *running_hook;
    int64_t return_timeout_ms;

    int64_t (*count_progress)(void *context);
    void *progress_context;
    bool is_probed, is_counting;
    uint32_t probe_serial;

    struct cache cache;
};

static inline int check_owner(const struct muster *muster) {
    if (muster->is_inherited)
        return failure(-ECHILD, "this process is a fork of the one that called muster_open");
    return 0;
}
