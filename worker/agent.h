/* The agent: offers one host to a coordinator, and runs the ranks that it is given. */
#pragma once

#include <signal.h>

#include "common/address.h"
#include "proto/link_end.h"

struct agent_options {
    struct endpoint_list coordinators;
    const char *token, *name, *state_dir;
    const char *address;                    /* Numeric, or NULL for that of the link. */
    const struct endpoint *transfer_listen; /* NULL for a free port at that address. */
    int slots;                              /* Negative: count them. */
    const char *gpus;
    char **labels, **store_allow;
    const char *health_check, *preemption_check;
    int64_t health_timeout_ms, health_interval_ms, preemption_interval_ms;
    int drain_signal;
    const struct adapter *adapter; /* See adapter.h. Or NULL. */
    const void *adapter_options;
    /* If set, these stop the agent in place of the usual ones, and ranks get the same signal. */
    const sigset_t *stop_signals;
    uint16_t store_port; /* 0 for a free one. */
    bool is_foreground;  /* Ranks read its standard input, and it leaves no process behind. */
    bool is_embedded;    /* It shares its process, and its fate, with the coordinator. */
    /* If set, it hears of each welcome from a coordinator and, with NULL, of each link's end. */
    void (*on_link)(const struct endpoint *joined, void *context);
    void *context;
    link_remedy_fn *link_remedy; /* For a link that fails. NULL for that of `muster agent`. */
};

struct agent;
struct event_base;

/* Forks, so call it before the process has threads. The options must outlive the agent.
 * Once the agent has left, or cannot go on, it breaks the loop. */
struct agent *agent_new(struct event_base *base, const struct agent_options *options,
                        struct muster_error *err);
/* As on SIGTERM, unless it is already on its way out. */
void agent_leave(struct agent *agent);
/* Why it could not go on, or NULL. */
const char *agent_failure(const struct agent *agent);
void agent_free(struct agent *agent);
