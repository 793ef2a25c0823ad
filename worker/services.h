/* The parts of an agent that its jobs, checks and reports work with. agent.c owns them. */
#pragma once

#include <event2/event.h>

#include "worker/agent.h"
#include "worker/core/local_host.h"

struct agent_services {
    const struct agent_options *options;
    struct event_base *base;
    uint64_t incarnation;
    char *jobs_dir;

    struct local_host host;
    struct event *drain;

    struct gpus *gpus;
    struct address_watch *addresses;
    struct supervisor *supervisor;
    struct history *history;
    struct outbox *outbox;
    struct uplink *uplink;
    struct bulk *bulk;
    struct transfer_port *transfer_port;
    struct link_rate *link_rate;
    struct working_dirs *working_dirs;
    GQueue lookups;                   /* Of accounts. */
    struct accounts_folder *accounts; /* NULL until a job has run as one. */
    struct health *health;            /* NULL without --health-check. */

    const struct adapter *adapter; /* Without one, it has no hooks. */
    void *adapter_context;
    bool keeps_lines; /* What ranks print is not for the coordinator. */
    bool keeps_plans; /* Nor is what they import. */
};

/* After an event: whatever the core now calls for is done in this turn of the loop. */
static inline void services_wake(struct agent_services *services) {
    event_active(services->drain, EV_TIMEOUT, 0);
}
