/* A job's --topology. A domain is a rack, a switch or the like: the hosts that agree on all those
 * labels. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

static inline bool job_has_topology(const struct job *job) {
    return *job->policy.topology_labels;
}

/* The host's KEY=VALUE for the last of those labels, or NULL. */
const char *domain_label(const struct job *job, const struct host *host);
/* By the values of the labels. 0 for hosts of one domain. */
int domain_compare(const struct job *job, const struct host *first, const struct host *second);

/* Those of the job's generation, in order, as in "zone=a rack=1" or "zone=a no rack". None
 * without --topology. */
GPtrArray *domains_name(const struct job *job);

/* Returns the hosts in the order in which the job is to take them, to come to `wanted`. Those that
 * it has stay first. Those without room go last. */
GPtrArray *domains_pack(const struct job *job, const GPtrArray *hosts, int wanted,
                        int (*room_on)(const struct job *, const struct host *));

/* Up to `count` idle hosts that the job could use and that suit the caller. They are the nearest to
 * its own, and otherwise go by name. */
GPtrArray *domains_find_spares(struct core *core, const struct job *job, int count,
                               bool (*suits)(const struct job *, const struct host *, const void *),
                               const void *context);

/* `order` is a generation's allocations. Those that are also in `newcomers`, in the same order,
 * change places among themselves, so as to be beside others of their domains. */
void domains_place_newcomers(const struct job *job, GPtrArray *order, const GPtrArray *newcomers);
