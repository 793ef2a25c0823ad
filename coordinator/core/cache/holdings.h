/* Which host has which shard. */
#pragma once

#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/job.h"

/* `report` is NULL for an agent whose cache the job has not used. */
void holdings_take_report(struct core *core, struct allocation *allocation,
                          const struct cache_report *report);

/* Whether its shards can be had. */
bool holder_is_available(const struct allocation *allocation);
bool holder_has(const struct allocation *allocation, uint64_t commit, int rank);
/* Every struct held_shard, the newest commit first, and then by rank. */
const GArray *holdings_index(struct job *job);

struct cache_summary {
    struct memory_commit newest, safe; /* The latter would survive the loss of a host. */
    int64_t safe_ms;
    uint64_t bytes;
    const char *problem; /* Or NULL. */
};

/* For the status. While ranks run, it goes by the hosts that report each commit. */
struct cache_summary holdings_sum_up(const struct job *job);

/* The struct held_shard of each available host but `asker` that has it. The caller frees the list.
 */
GArray *core_locate_shard(struct core *core, const struct host *asker, uint64_t key,
                          uint64_t commit, int rank);
