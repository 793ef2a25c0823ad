/* A struct muster has up to three lasting threads. The listener reads the agent's socket and calls
 * none of the user's code. The steward runs hooks. The witness calls the progress callback. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "client/base.h"
#include "client/gloo_waits.h"
#include "client/guard.h"
#include "client/include/muster.h"
#include "client/store.h"
#include "proto/pulse.h"
#include "proto/rank.pb-c.h"

/* In the order in which a rank goes round them. */
enum phase {
    PHASE_UNPLACED,
    PHASE_ASKING, /* It has sent a Join. */
    PHASE_PLACED,
    PHASE_ABORTING,
    PHASE_ABORTED,   /* The rest of the sequence waits for muster_join. */
    PHASE_CONDEMNED, /* A hook has failed, so the agent is about to kill the process. */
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
    struct thread listener, steward, witness;
    enum phase phase;
    bool is_joining, is_closing, is_dismissed;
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
};

/* muster.c */
int check_owner(const struct muster *muster);

/* channel.c */
int channel_open(struct muster *muster);
int channel_send(struct muster *muster, Rank__FromRank *message);
void *channel_listen(void *context);

/* Sends a FromRank: SEND(muster, STEP, step, &body). */
#define SEND(muster, CASE, field, body)                                                            \
    channel_send(muster,                                                                           \
                 &(Rank__FromRank){PROTOBUF_C_MESSAGE_INIT(&rank__from_rank__descriptor),          \
                                   .body_case = RANK__FROM_RANK__BODY_##CASE, .field = (body)})

/* What follows is called with the lock held. */

/* generation.c */
/* Takes the message over. */
void generation_enter(struct muster *muster, Rank__ToRank *message);
void generation_reset(struct muster *muster, const Rank__Reset *reset);
void generation_dismiss(struct muster *muster, const char *reason);

/* hooks.c */
int hooks_start(struct muster *muster);
void hooks_free(struct muster *muster);

/* watch.c */
void watch_probe(struct muster *muster, uint32_t serial);
