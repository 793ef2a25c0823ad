/* A host of the pool: its link, its GPUs, and whether it should work.
 * The journal holds the values of these enums, so new ones go at the end. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct core;

#define HOST_CPUS_MAX 100000

enum link_state {
    LINK_UP,
    LINK_CLOSED, /* Only just; if it comes back in time, nothing restarts. */
    LINK_LOST,   /* Its ranks may be running still. */
    LINK_DIED,   /* The agent and its ranks are known to be gone. */
    LINK_LEFT,   /* The same, as planned. */
};

enum drain_mode {
    DRAIN_NONE,
    DRAIN_WHEN_IDLE,
    DRAIN_NOW,
    DRAIN_ABRUPTLY, /* Its ranks are killed unwarned, to simulate a loss. */
};

struct host_gpu {
    const char *id, *model; /* Interned, so that a reset copies and compares no text. */
    uint64_t memory_total, memory_free;
    char *fault;
    struct allocation *owner;
    /* GPUs with the same number share that part of the host. 0 if it is unknown. Never stored. */
    uint32_t socket, numa_node, pci_switch;
};

/* For a host whose agent brought its own job. See dedicated.h. */
struct dedication {
    uint64_t job;  /* 0 for an ordinary host. */
    int node_rank; /* -1 unless the job's are fixed. */
    char *role;
};

/* In network order, one after another. See addresses.h. */
struct packed_addresses {
    uint8_t *bytes;
    size_t size;
};

struct host {
    struct connection *connection; /* To its agent, or NULL. */
    GPtrArray *allocations;
    enum link_state link;
    int64_t heard_ms, link_changed_ms;
    GList link_node; /* In the queue for its link state. */

    char *name, *key; /* The key is the name in lower case. */
    char *address, *peer_address, *coordinator_address;
    struct packed_addresses other_ipv4, other_ipv6;
    char *transfer_address; /* NULL if it is the one at which its ranks are reached. */
    uint16_t transfer_port; /* 0 if it takes no transfers, or has not dialled since a restart. */
    GTreeNode *tree_node;
    uint64_t incarnation;
    bool keeps_history;    /* So its successor can show that it is gone. */
    uint64_t output_taken; /* The last sequence number from this incarnation. */
    char **labels;
    struct dedication dedicated;
    bool is_new_arrival; /* It has yet to be told what its dedicated job waits for. */
    int cpus;
    struct host_gpu *gpus;
    size_t gpu_count;

    int64_t joined_ms;
    char *loss;            /* How the link ended, as in "host b ...". */
    bool awaits_reconnect; /* It has not dialled since the coordinator restarted. */
    int64_t lease_ms;      /* That its agent was last given. */

    bool checks_health;
    uint32_t health_asked, health_answered;
    int64_t health_asked_ms;
    char *health_fault;

    enum drain_mode drain;
    int64_t drain_deadline_ms;
    bool drain_is_chaos;
    char *shutdown_reason; /* The agent's own reason to drain. */
    int64_t shutdown_ms;

    int64_t used_ms; /* When a job last had it, unless one does now. */
    bool is_offered; /* To an autoscaler. See scaling/offers.h. */
    int64_t offered_ms;

    bool is_listed;
    int slot_cap;

    GArray *evictions; /* Keys of jobs that have processes here outside their generation. */
    bool is_stuck;     /* They outlived SIGKILL. */
    bool is_reserved;  /* For a queued job, while slots are granted. */
};

static inline struct host *host_at(GTreeNode *at) {
    return at ? g_tree_node_value(at) : NULL;
}

static inline struct host *host_after(const struct host *host) {
    return host_at(g_tree_node_next(host->tree_node));
}

/* In the order of their names. */
#define FOR_EACH_HOST(item, core)                                                                  \
    for (struct host * (item) = host_at(g_tree_node_first((core)->hosts)); (item);                 \
         (item) = host_after(item))

struct host *host_add(struct core *core, const char *name);
/* It must have no allocations. */
void host_remove(struct core *core, struct host *host);
void host_free(void *self);
void host_clear_gpus(struct host *host);
void host_set_link(struct core *core, struct host *host, enum link_state link);

bool host_is_connected(const struct host *host);
/* Whether it is dedicated to a job that is over. */
bool host_has_outlived_job(const struct core *core, const struct host *host);
bool host_is_in_touch(const struct core *core, const struct host *host);
bool host_is_evicting(const struct host *host, uint64_t job);
/* Returns whether there was one. */
bool host_end_eviction(struct host *host, uint64_t job);
bool host_is_being_checked(const struct host *host);
/* Whether a job that is not on the host yet may be put there. */
bool host_takes_work(const struct host *host);
/* Whether what runs there may go on, for as long as its link is good. */
bool host_keeps_work(const struct host *host);
/* By when it must have no ranks, or NEVER. */
int64_t host_deadline(const struct host *host);
int host_healthy_gpus(const struct host *host);
/* For ranks of one CPU, and of one GPU if the host has any. */
int host_slots(const struct host *host);

/* The address at which the host reaches the head node, or NULL if that is loopback. */
const char *host_head_address(const struct host *host);
/* An agent that dialled loopback is on the head node, so other hosts reach it at `head`, which is
 * the host_head_address of any of them. */
const char *host_reachable_address(const struct host *host, const char *head);
