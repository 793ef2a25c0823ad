/* What the pool lacks for its jobs, and which hosts it could do without. */
#pragma once

#include <glib.h>
#include <stdint.h>

#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

/* Of all jobs that want the same kind of slot. */
struct demand_kind {
    const struct job_policy *policy; /* That of the first of them. */
    int64_t slots, gpus;
    int64_t hosts; /* Only of jobs that take whole hosts. */
};

/* It points into the core, so it lasts until the next input. */
struct demand {
    int64_t slots, gpus;
    GPtrArray *kinds;
    GPtrArray *idle_hosts; /* Those that were offered back are among them. */
};

struct demand demand_measure(const struct core *core, int64_t now_ms, int64_t idle_timeout_ms);
void demand_clear(struct demand *demand);
typedef struct demand Demand;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Demand, demand_clear)
