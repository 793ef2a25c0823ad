/* What the core asks its shell to do. An action owns its text. Those for an agent are idempotent,
 * and the core repeats them after a new hello if they still matter. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"
#include "coordinator/core/model/event.h"

struct core;
struct host;
struct job;

enum action_kind {
    ACTION_PREPARE,      /* Have `slots` ranks ready, on the placement's GPUs. */
    ACTION_START,        /* Place and run them. */
    ACTION_STOP,         /* End a generation's ranks, because of `text`. */
    ACTION_INVITE,       /* Ask its ranks to leave, because of `text`, within `grace_ms`. */
    ACTION_SURVEY,       /* Report their vitals. */
    ACTION_SIGNAL,       /* Pass `signo` to the job's ranks. */
    ACTION_WATCH_WRITES, /* Report when the job's --grow path has been written. */
    ACTION_RELEASE,      /* Kill and forget all of the job, and say so after its last output. */
    ACTION_CHECK_HEALTH,
    ACTION_CLEAR_FAULTS,
    ACTION_DISCONNECT,
    ACTION_EVENT,           /* Tell people `text`. With a `job` it belongs to that job's record. */
    ACTION_HOST_CHANGED,    /* In what the journal keeps of it; it may be gone. */
    ACTION_GENERATION_OVER, /* `past` has been replaced by the next. */
    ACTION_JOB_DONE,        /* It has ended and its output is in. */
    ACTION_JOB_EXPIRED,     /* It has left the history. */
};

struct placement {
    int first_rank, node_rank, node_count, world_size;
    char *address; /* This host's, as its peers reach it. */
    char *store_address;
    uint16_t store_port;  /* 0: open the store here, and report its port. */
    char **store_clients; /* For the store's host alone. */
    char **gpus;          /* Interned. */
    GArray *home_ranks;   /* For processes that are yet to begin; or NULL. */
    bool is_in_home_order;
};

struct action {
    enum action_kind kind;
    GList node;
    struct host *host; /* It may have left the pool since. */
    uint64_t job;
    int generation;
    uint32_t serial;
    int slots;
    struct placement placement;
    int signo;
    int64_t grace_ms;
    bool keeps_store; /* Ranks that are saving may still need it. */
    bool in_place;    /* Ranks that use muster_join are kept, and have `rejoin_ms` for it. */
    int64_t rejoin_ms;
    bool warms;
    int hung_rank; /* Local; -1 for none. */
    enum event_code event_code;
    const char *event; /* Its event_code_name. */
    char *text;
    struct generation *past;
};

/* Queues an action for the caller to fill in. `host` and `job` may be NULL. */
struct action *core_add_action(struct core *core, enum action_kind kind, const struct host *host,
                               const struct job *job);
/* Queues an ACTION_EVENT. `job` may be NULL. */
void core_add_event(struct core *core, const struct job *job, enum event_code code,
                    const char *format, ...) MUSTER_PRINTF(4);
/* The oldest action not yet taken, or NULL. Release it with action_free. */
struct action *core_next_action(struct core *core);
void action_free(struct action *action);
