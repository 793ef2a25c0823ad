#include "coordinator/core/model/allocation.h"

#include "common/each.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/rank.h"
#include "coordinator/core/model/state.h"

struct allocation *allocation_find(const struct job *job, const struct host *host) {
    FOR_EACH (struct allocation, allocation, host->allocations)
        if (allocation->job == job)
            return allocation;
    return NULL;
}

struct allocation *allocation_obtain(struct job *job, struct host *host) {
    struct allocation *allocation = allocation_find(job, host);
    if (allocation)
        return allocation;
    allocation = g_new0(struct allocation, 1);
    allocation->job = job;
    allocation->host = host;
    allocation->gpus = g_array_new(FALSE, FALSE, sizeof(guint));
    allocation->home_ranks = g_array_new(FALSE, FALSE, sizeof(int));
    allocation->home_ranks_in_use = g_array_new(FALSE, FALSE, sizeof(int));
    g_ptr_array_add(job->allocations, allocation);
    g_ptr_array_add(host->allocations, allocation);
    return allocation;
}

static void clear_cache(struct allocation *allocation) {
    struct host_cache *cache = &allocation->cache;
    if (cache->shards)
        g_clear_pointer(&allocation->job->cache.index, g_array_unref);
    allocation->job->cache.ring_hash = 0;
    g_clear_pointer(&cache->shards, g_array_unref);
    g_free(cache->refusal);
    g_free(cache->copy_problem);
    *cache = (struct host_cache){0};
}

void allocation_free(struct allocation *allocation) {
    for (size_t i = 0; i < allocation->host->gpu_count; i++)
        if (allocation->host->gpus[i].owner == allocation)
            allocation->host->gpus[i].owner = NULL;
    if (allocation->node)
        allocation->node->allocation = NULL;
    g_ptr_array_remove_fast(allocation->host->allocations, allocation);
    g_clear_pointer(&allocation->found, node_free);
    clear_cache(allocation);
    g_array_unref(allocation->gpus);
    g_array_unref(allocation->home_ranks);
    g_array_unref(allocation->home_ranks_in_use);
    g_free(allocation->spawn_error.message);
    g_free(allocation->slowness);
    g_free(allocation->unreachable);
    g_free(allocation->slow_link);
    g_free(allocation->unreachable_peer);
    g_free(allocation);
}

struct node *allocation_busy_node(const struct allocation *allocation) {
    return allocation->node && allocation->node->state != NODE_STOPPED ? allocation->node : NULL;
}

int allocation_survivors_left(const struct allocation *allocation) {
    const struct node *node = allocation->node;
    int living = 0;
    for (int i = 0; node && i < node->size; i++)
        living += rank_lives(&node->ranks[i]);
    living = MIN(living, allocation->warm);
    return living > 0 && allocation->job->policy.whole_hosts && living < node->size ? 0 : living;
}

int allocation_slots_to_ask(const struct allocation *allocation) {
    return allocation->has_home_rank_conflict ? 0 : allocation->granted;
}

int allocation_ready_slots(const struct allocation *allocation) {
    if (allocation->host->link != LINK_UP || host_is_being_checked(allocation->host))
        return 0;
    int ready = MIN(allocation->granted, allocation->spawn_error.message
                                             ? allocation_survivors_left(allocation)
                                             : allocation->ready);
    bool is_warming = job_counts_warm_only(allocation->job);
    if (is_warming)
        ready = MIN(ready, allocation->warm);
    /* A host's new processes are ready at about the same time, and should share one reset. */
    bool is_whole = allocation->job->policy.whole_hosts ||
                    (is_warming && allocation->job->phase == PHASE_RUNNING && !allocation->node);
    return is_whole && ready < allocation->granted ? 0 : ready;
}

bool allocation_is_warming(const struct allocation *allocation) {
    int kept = allocation->job->is_in_place ? allocation->warm : 0;
    return allocation->is_importing && allocation->granted > kept &&
           allocation->host->link == LINK_UP;
}

int allocation_healthy_gpus(const struct allocation *allocation) {
    int count = 0;
    for (size_t i = 0; i < allocation->host->gpu_count; i++)
        count += allocation->host->gpus[i].owner == allocation && !allocation->host->gpus[i].fault;
    return count;
}

bool host_is_idle(const struct host *host) {
    FOR_EACH (struct allocation, allocation, host->allocations)
        if (allocation->granted > 0)
            return false;
    return true;
}

bool host_is_in_use(const struct host *host) {
    FOR_EACH (struct allocation, allocation, host->allocations)
        if (allocation_busy_node(allocation))
            return true;
    return !host_is_idle(host) || host->evictions->len > 0;
}

int host_slots_used(const struct host *host) {
    int used = 0;
    FOR_EACH (struct allocation, allocation, host->allocations)
        used += allocation_busy_node(allocation) ? allocation->node->size : 0;
    return used;
}

void allocation_retry(struct allocation *allocation) {
    allocation->must_ask |= allocation->spawn_error.message && allocation->is_known_to_agent;
    g_clear_pointer(&allocation->spawn_error.message, g_free);
}

void allocation_clear_agent_state(struct allocation *allocation) {
    allocation->is_known_to_agent = allocation->must_ask = allocation->has_had_ranks =
        allocation->may_be_warming = allocation->is_spare = allocation->is_importing =
            allocation->awaits_code = false;
    allocation->plan_serial = 0;
    clear_cache(allocation);
    allocation->asked = allocation->ready = allocation->warm = 0;
    g_array_set_size(allocation->home_ranks_in_use, 0);
    g_clear_pointer(&allocation->found, node_free);
    if (allocation->node)
        allocation->node->is_survivor = false;
}

void host_lose_nodes(struct core *core, struct host *host, const char *loss) {
    FOR_EACH (struct allocation, allocation, host->allocations) {
        if (allocation->node)
            node_lose(allocation->node, loss);
        allocation_clear_agent_state(allocation);
    }
    core_reallocate(core);
}
