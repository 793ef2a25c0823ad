/* A dedicated agent brings its own command, as under `muster torchrun`. It serves that one job,
 * which no other host serves. Its host is given these labels, and the job the first. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"

#define NODE_JOB_LABEL "muster.rendezvous"
#define NODE_RANK_LABEL "muster.node-rank"
#define NODE_ROLE_LABEL "muster.role"

static inline bool host_is_dedicated(const struct host *host) {
    return g_environ_getenv(host->labels, NODE_JOB_LABEL);
}

static inline bool dedication_matches(const struct job_policy *policy, const struct host *host) {
    return g_strcmp0(g_environ_getenv(host->labels, NODE_JOB_LABEL),
                     g_environ_getenv(policy->required_labels, NODE_JOB_LABEL)) == 0;
}

/* -1 unless it has asked for one. */
static inline int node_fixed_rank(const struct host *host) {
    return (int)g_ascii_strtoll(g_environ_getenv(host->labels, NODE_RANK_LABEL) ?: "-1", NULL, 10);
}
