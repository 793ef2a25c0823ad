/* A job that the agent brings along, as under `muster torchrun`. It then runs that and nothing
 * else: the coordinator says when and with which ranks, but never what. */
#pragma once

#include <signal.h>
#include <stdbool.h>

#include "proto/message.h"

/* One process of the job. */
struct dedicated_rank {
    int slot;         /* Its local rank when it began. No other living process has the same. */
    int attempt;      /* The generation that it began for. */
    int rank;         /* Its latest, or -1. */
    char *error_file; /* The observer's, or NULL to keep none. */
    void *data;
};

struct dedicated_job_observer {
    void (*on_enrolled)(const Wire__Enrolment *enrolment, void *context);
    void (*on_event)(const Wire__Event *event, void *context);
    /* It is about to exec. What is added to `variables` holds for its whole life. */
    void (*on_begin)(struct dedicated_rank *rank, char ***variables, void *context);
    /* Exactly as it was written. */
    void (*on_output)(struct dedicated_rank *rank, bool is_stderr, const char *bytes, size_t length,
                      void *context);
    void (*on_gone)(struct dedicated_rank *rank, void *context);
    /* While it is, ranks that write are held up. */
    bool (*is_congested)(void *context);
    /* Once, unless a signal ends the agent first. The agent then leaves. */
    void (*on_end)(const Wire__JobEnd *end, void *context);
    /* Optional. Adds the variables that on_begin would for that slot. */
    void (*on_guess)(int slot, char ***variables, void *context);
};

struct dedicated_job {
    const Wire__JobSpec *spec; /* Its environment never leaves this host. */
    int node_rank;
    const char *role;
    uint16_t store_port;     /* 0 for a free one. */
    sigset_t stop_signals;   /* Each is passed on to the ranks, and the agent leaves. */
    int64_t exit_barrier_ms; /* How long to wait for other hosts once its ranks have finished. */
    /* How long to wait, with no ranks, for a coordinator that has no journal to come back from. */
    int64_t outage_ms;
    bool key_is_guessable; /* So the coordinator may be anybody. */
    const struct dedicated_job_observer *observer;
    void *context;
};
