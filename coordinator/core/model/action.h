/* What the core asks its shell to do. An action owns its text. Those for an agent are idempotent,
 * and the core repeats them after a new hello if they still matter. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"
#include "coordinator/core/model/cache/state.h"
#include "coordinator/core/model/event.h"

struct connection;
struct core;
struct host;
struct job;

enum action_kind {
    /* For an agent. */
    ACTION_WELCOME, /* It is admitted, and dedicated to `job` unless that is 0. */
    ACTION_REFUSE,  /* It is not, because of `text`. Hang up. */
    ACTION_ASK_HEARTBEAT,
    ACTION_PREPARE,      /* Have `slots` ranks ready, on the placement's GPUs. */
    ACTION_START,        /* Place and run them. */
    ACTION_STOP,         /* End a generation's ranks, because of `text`. */
    ACTION_INVITE,       /* Ask its ranks to leave, because of `text`, within `grace_ms`. */
    ACTION_QUERY_RANKS,  /* Report their progress. */
    ACTION_ASK_STACK,    /* Of `rank`. */
    ACTION_SIGNAL,       /* Pass `signo` to the job's ranks. */
    ACTION_WATCH_WRITES, /* Report when the job's --grow path has been written. */
    ACTION_RELEASE,      /* Kill and forget all of the job, and say so after its last output. */
    ACTION_CACHE,        /* Deal with its shards as `cache` says. `text` names the target. */
    ACTION_CHECK_HEALTH,
    ACTION_CLEAR_FAULTS,
    ACTION_TEST_LINKS,
    ACTION_DISCONNECT,

    /* For the logs, or with a connection for a dedicated agent. */
    ACTION_EVENT,    /* Tell people `text`. With a `job` it belongs to that job's record. */
    ACTION_JOB_DONE, /* It has ended and its output is in. */

    /* For the coordinator itself. */
    ACTION_JOB_SUBMITTED,   /* It is pending. Keep its `spec`, and make room for its logs. */
    ACTION_JOB_RECALLED,    /* An agent has brought it. The same, but it may have logs. */
    ACTION_JOB_REJECTED,    /* It was pending, and is dropped because of `text`. */
    ACTION_GENERATION_OVER, /* `past` has been replaced by the next. */
    ACTION_LINKS_TESTED,    /* The test for 'muster doctor' that `link_order` names is over. */
    ACTION_JOB_EXPIRED,     /* It has left the history. */
};

enum refusal {
    REFUSAL_NAME_IN_USE,
    REFUSAL_NAME_NOT_FREE_YET, /* The agent is to try again. */
    REFUSAL_POOL_IS_FULL,
    REFUSAL_JOB,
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
    int role_first_rank, role_world_size; /* Among hosts of its role; 0 if the job has no roles. */
    /* By local rank, the host's position among the hosts that have such a rank, and then their
     * number. NULL unless the job needs them. */
    int *cross_ranks;
};

/* See links/link_test.h. The wire has these values. */
enum link_step { LINK_STEP_LISTEN, LINK_STEP_DIAL, LINK_STEP_END, LINK_STEP_MEASURE };

struct link_order {
    enum link_step step;
    uint64_t id;
    int64_t timeout_ms;
};

/* Whom an event finds fault with. */
struct culprit {
    char *host;  /* NULL for nobody. */
    int rank;    /* -1 if it is the host as a whole. */
    char *stack; /* Or NULL. */
    double cost; /* The share of the job's time that it loses, or 0. */
};

struct action {
    enum action_kind kind;
    GList list_link;
    bool is_for_agent;
    struct connection *connection; /* Of that agent. It may have closed since. */
    uint64_t job;
    int generation;
    uint32_t serial;
    int slots, rank;
    struct placement placement;
    int signo;
    int64_t grace_ms;
    int64_t write_grace_ms; /* For ranks that are writing a checkpoint. */
    bool spares_signalled;  /* Ranks that a signal was lately passed on to may be saving. */
    bool is_of_writes;      /* A query asks only whether any is. */
    bool keeps_store;       /* Ranks that are saving may still need it. */
    bool in_place;          /* Ranks that use muster_join are kept, and have `rejoin_ms` for it. */
    int64_t rejoin_ms;
    bool warms, is_spare;
    GBytes *import_plan; /* Or NULL. */
    bool is_answered;    /* By a report. */
    int hung_rank;       /* Local; -1 for none. */
    struct cache_order cache;
    enum event_code event;
    struct culprit culprit;
    struct link_order link_order;
    enum refusal refusal;
    char *text;
    char *by; /* Who gave the command that an event tells of, or NULL. */
    GBytes *spec;
    struct generation *past;
    struct job
        *removed; /* Rejected or expired. Pointers to it are good until the action is freed. */
    uint64_t awaited_commit;
};

/* For an agent. It is in no queue. */
struct action *action_new(enum action_kind kind, struct connection *connection);
/* Queues an action for the caller to fill in. `host` and `job` may be NULL. One for a host that has
 * no connection is dropped later. */
struct action *core_add_action(struct core *core, enum action_kind kind, const struct host *host,
                               const struct job *job);
/* The same, for an agent that may speak for no host. */
struct action *core_add_order(struct core *core, enum action_kind kind,
                              struct connection *connection);
/* Queues an ACTION_EVENT. `job` may be NULL. */
struct action *core_add_event(struct core *core, const struct job *job, enum event_code code,
                              const char *format, ...) MUSTER_PRINTF(4);

/* Has the event say who gave its command, unless `by` is NULL. */
void event_credit(struct action *event, const char *by);

/* Takes the first off a queue of actions, or returns NULL. */
struct action *actions_pop(GQueue *actions);
void actions_clear(GQueue *actions);
void action_free(struct action *action);
