/* A generation is one run of a job's ranks, from a start to the next reset, with a node for each
 * of its hosts.
 * The journal holds the values of these enums, so new ones go at the end. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "coordinator/core/model/failure.h"

struct core;

/* What a node's ranks show, so that a round of decisions need not read every rank of a job. */
struct rank_summary {
    int starting, running, finished;
    bool had_notice;
    enum evidence evidence; /* The strongest, */
    int suspect;            /* and the local rank that gives it. */
};

enum node_state {
    NODE_PLACED, /* Waits for the store's port. */
    NODE_RUNNING,
    NODE_STOPPED,
};

/* A node's slowest rank, for as long as it is slow. See health/steps/stragglers.h. */
struct straggler {
    bool is_named;
    int rank;
    double cost; /* The share of the job's time. */
    int64_t since_ms;
    int blocks; /* Of steps in a row, in which it has stayed slow. */
};

/* One host's part in a generation. */
struct node {
    struct allocation *allocation; /* NULL once the host or the job's allocation on it is gone. */
    char *host, *address;
    uint64_t incarnation;
    int node_rank, first_rank, size;
    char **gpus; /* Interned. */
    struct rank *ranks;
    struct pace *paces; /* By local rank; NULL before the first report. */
    struct rank_summary summary;
    enum node_state state;
    bool is_survivor; /* The agent that was given these ranks is still there. */
    bool is_unknown;  /* It stands for hosts that an adoption missed, whose ranks may run on. */
    bool was_seen_running; /* By this coordinator. */
    char *loss;            /* How the host was lost in this generation, or NULL. */
    bool is_blameless;     /* Its loss was announced or asked for, or its hang is a guess. */
    char *hardware_fault;
    char *hang; /* Why `hung_rank`, a local one, is held to be hung; or NULL. */
    int hung_rank;
    struct straggler straggler;
    bool is_quiet;
    uint32_t query_serial; /* That it has answered. */
    int64_t rejoining_ms;  /* When it last said that its reset sequence was within its time. */
    uint32_t kill_serial;  /* Of the query that follows an overdue kill; or 0. */
    int64_t kill_confirmed_ms;
};

enum write_watch_state { WRITE_UNWATCHED, WRITE_WATCHED, WRITE_SEEN };

/* See health/steps/stalls.h. Moments are 0 until they have come. */
struct stall {
    int64_t moved_ms;   /* Any rank's latest step, heartbeat or collective. */
    int64_t excused_ms; /* When some rank last had its watch paused. */
    int64_t *busy_ms;   /* By rank, when it last moved or was in a collective. Or NULL. */
    bool has_stepped;
    int stopped_ranks;
    int64_t stopped_ms; /* Since when there have been any. */
    bool must_look;
    int64_t look_ms; /* Not again before this. */

    /* Of the one under way. */
    int64_t found_ms, since_ms;
    char *cause;
    bool is_of_stop, is_announced;
};

/* The rank that the rest have been found to wait for. */
struct awaited {
    const struct node *node; /* NULL for none. */
    int rank;
    uint32_t serial; /* Of the request for its stack, until that is answered. */
    char *stack;
    bool is_guess;      /* Ranks on other hosts look alike. */
    bool is_at_work;    /* It was saving or had paused its watch, as it would on any host. */
    bool has_timed_out; /* The rest have. */
};

/* Moments are NEVER until they have come. */
struct generation {
    int number;       /* -1 before the first. */
    GPtrArray *nodes; /* By node rank. */
    int world_size;
    uint16_t store_port;
    bool is_announced;
    bool is_in_home_order;
    bool is_wrong_size; /* For its ranks' state. They are all to be started again. */
    enum write_watch_state write_watch;
    int64_t started_ms, last_output_ms;
    int64_t reset_ms;       /* How long the reset before it took, or 0 until that is over. */
    int64_t announced_ms;   /* 0 before that. */
    int64_t first_error_ms; /* Or when the first rank accepted an invitation. */
    bool is_unreachable;    /* No node is in touch. */
    int64_t in_touch_ms;    /* When the first came back after that. */

    uint32_t query_serial; /* 0 unless the watchdog is waiting for answers. */
    int64_t next_query_ms;
    struct stall stall;
    struct awaited awaited;
    struct own_times *own_times; /* Or NULL. */
    int64_t blocks_compared;
    char *invitation; /* Why ranks in place have been asked to leave, or NULL. */
    int64_t invitation_ends_ms;

    uint64_t signals_sent; /* By `muster signal`: bit signo - 1. */
    unsigned yields_to;    /* The id of a queued job that needs some of its slots, or 0. */
    int64_t max_raised_ms; /* When `muster scale` raised the --max that it had reached, or 0. */

    /* See schedule/warm_wait.h. */
    struct warm_wait {
        bool is_on;
        int64_t began_ms;
    } warm_wait;

    int64_t stop_began_ms, kill_ms;
    int64_t write_kill_ms; /* In place of `kill_ms`, for ranks that are writing a checkpoint. */
    /* While a planned stop waits for a checkpoint to be written, and no rank has been told. */
    struct write_wait {
        uint32_t serial; /* Of the query, or 0 if it does not wait. */
        int64_t began_ms;
        guint nodes_asked;
        int ranks_finished; /* When it began. */
    } write_wait;
    bool stops_survivors; /* The job has ended while they waited. They have until `kill_ms`. */
    bool stop_is_planned;
    bool stop_began_unasked; /* Some rank had left before it was told to. */
    bool stop_is_free;       /* It is for another job's sake, so --reset-limit does not count it. */
    char *stop_reason;       /* Once its ranks have stopped, the root cause. */
};

struct generation generation_new(int number);
void generation_clear(struct generation *generation);
/* For a `past` that has been taken out of its action. */
void generation_free(struct generation *past);
/* By when the first of its hosts must be empty, or NEVER. */
int64_t generation_deadline(const struct generation *generation);
/* By when every silent node must have stopped its ranks of its own accord. */
int64_t generation_lease_end(const struct core *core, const struct generation *generation);

void awaited_clear(struct awaited *awaited);

void node_free(void *self);
bool node_has_living_rank(const struct node *node);
/* Its host is lost, and its ranks may be running still. */
bool node_is_silent(const struct node *node);
/* Its ranks are known to have ended, in the way that `loss` says. */
void node_lose(struct node *node, const char *loss);
