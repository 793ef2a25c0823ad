/* A job's slots on one host. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "coordinator/core/model/cache/state.h"
#include "coordinator/core/model/failure.h"

struct core;
struct host;
struct job;

/* A host's part in the next generation, as far as it can be foreseen. */
struct forecast {
    int first_rank, world_size;
};

/* What one job has, and has been through, on one host. */
struct allocation {
    struct job *job;
    struct host *host;
    struct node *node;  /* In the latest generation, or NULL. */
    struct node *found; /* In one that is being adopted; or NULL. See adoption.h. */

    int granted;  /* Slots, by the allocator. */
    GArray *gpus; /* For those slots: indices into the host's. */
    int kept;     /* Of its earlier grant, while slots are granted. */
    /* Home ranks, in order: those that it is granted, and those that its processes have. */
    GArray *home_ranks, *home_ranks_in_use;
    bool has_home_rank_conflict; /* One of those is another's by now, so its processes must go. */
    bool may_be_warming;         /* It may have begun a process that it has not reported. */

    bool has_had_ranks;     /* In some generation. */
    bool is_known_to_agent; /* The agent knows of the job, so it must be told to release it. */
    bool must_ask;
    int asked, ready; /* Slots, in the latest ACTION_PREPARE and the answer. */
    int warm;         /* Processes that could become a rank without starting afresh. */
    bool warms;       /* It was asked to start the missing ones ahead of a reset. */
    uint32_t serial;
    int64_t asked_ms;               /* From when its answer is waited for. */
    struct forecast forecast, told; /* The latter by the latest ACTION_PREPARE or ACTION_START. */
    uint32_t plan_serial;           /* Of the import plan that it has been sent, or 0. */
    bool is_spare;                  /* It was asked to import ahead without having slots. */
    bool is_importing;              /* Or it has yet to answer an order that may make it. */
    bool awaits_code;               /* The agent is fetching or unpacking the job's files. */
    struct spawn_error spawn_error;
    int64_t spawn_retry_ms;
    int spawn_error_streak; /* Such errors since it was last ready. */

    char *slowness;     /* Completes "host b ...", or NULL. See health/slow_hosts.h. */
    bool had_straggler; /* That is why, and it was `straggler_rank`. */
    int straggler_rank;
    bool is_replaced; /* Spares have been granted its running node's slots. */
    /* These two complete "host b ...", or are NULL. See links/bad_links.h. */
    char *unreachable, *slow_link;
    char *unreachable_peer;

    int blames, cooldowns;
    int64_t cooldown_until_ms; /* 0 when it is not blacklisted. */
    int failures;              /* Of the job's count, those that it caused. */
    bool is_refundable;
    int refunded; /* Last time. It is taken back if the job then fails elsewhere. */

    struct host_cache cache;
};

struct allocation *allocation_find(const struct job *job, const struct host *host);
struct allocation *allocation_obtain(struct job *job, struct host *host);
void allocation_free(struct allocation *allocation);

/* The node, if it has processes or is about to. */
struct node *allocation_busy_node(const struct allocation *allocation);
/* The slots that the next generation could fill there without starting a process. */
int allocation_survivors_left(const struct allocation *allocation);
int allocation_slots_to_ask(const struct allocation *allocation);
int allocation_ready_slots(const struct allocation *allocation);
/* Whether the next generation would have to wait for imports there. */
bool allocation_is_warming(const struct allocation *allocation);
int allocation_healthy_gpus(const struct allocation *allocation);
/* No job has been granted slots there. */
bool host_is_idle(const struct host *host);
int host_slots_used(const struct host *host);
/* Whether a job has slots or processes there. */
bool host_is_in_use(const struct host *host);

/* The host may try again to start the job's processes. */
void allocation_retry(struct allocation *allocation);
/* The agent has lost all that it knew of the job. */
void allocation_clear_agent_state(struct allocation *allocation);
/* The host's ranks are known to have ended. */
void host_lose_nodes(struct core *core, struct host *host, const char *loss);
