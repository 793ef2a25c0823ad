#include "coordinator/core/cache/holdings.h"

#include "common/duration.h"
#include "common/each.h"
#include "common/text.h"
#include "coordinator/core/model/action.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/state.h"

/* A large job's look-ups come among its reports, and an agent asks again after longer than this. */
#define INDEX_STALE_MS 200

static void take_shards(struct core *core, struct allocation *allocation,
                        const struct cache_report *report) {
    struct host_cache *cache = &allocation->cache;
    struct job *job = allocation->job;
    cache->must_tell |= !cache->shards;
    cache->shards = cache->shards ?: g_array_new(FALSE, FALSE, sizeof(struct held_shard));
    g_array_append_vals(g_array_set_size(cache->shards, 0), report->shards, report->shard_count);
    for (guint i = 0; i < cache->shards->len; i++)
        g_array_index(cache->shards, struct held_shard, i).holder = allocation;
    job->cache.index_ms = MIN(job->cache.index_ms, core->now_ms);
    cache->safe = report->safe;
    cache->safe_ms = core->now_ms - report->safe_age_ms;
    /* Otherwise a lost journal could let two generations make commits with the same id. */
    if (report->latest)
        job->least_generation = MAX(job->least_generation, commit_generation(report->latest) + 1);
}

static void take_troubles(struct core *core, struct allocation *allocation,
                          const struct cache_report *report) {
    struct job *job = allocation->job;
    bool is_new_refusal = report->refusal && !allocation->cache.refusal;
    text_replace(&allocation->cache.refusal, report->refusal);
    text_replace(&allocation->cache.copy_problem, report->copy_problem);
    if (job->outcome)
        return;
    if (is_new_refusal && !job->cache.was_refused) {
        job->cache.was_refused = true;
        core_add_event(core, job, EVENT_MEMORY_FULL,
                       "commits cannot be kept in memory on host %s: %s", allocation->host->name,
                       report->refusal);
    }
    if (report->copy_problem && job->phase == PHASE_RUNNING && !job->cache.has_failed_to_copy) {
        job->cache.has_failed_to_copy = true;
        core_add_event(core, job, EVENT_COPY_FAILED,
                       "losing host %s would send the job back to the disk, since it %s",
                       allocation->host->name, report->copy_problem);
    }
}

static void take_resumption(struct core *core, struct job *job, const struct resumption *told) {
    struct job_cache *cache = &job->cache;
    if (told->generation != job->generation.number || cache->has_resumed)
        return;
    cache->has_resumed = true;
    cache->ceiling = told->commit;
    long long step = told->step;
    const char *why = told->why ?: cache->why_no_offer
                      ?: cache->offered[0].id ? "its ranks did not load the commit in memory"
                                              : "it has no commit in memory";
    if (told->commit && told->why)
        core_add_event(core, job, EVENT_RESTORED,
                       "restored step %lld from memory, and not a later one, because %s", step,
                       why);
    else if (told->commit)
        core_add_event(core, job, EVENT_RESTORED, "restored step %lld from memory", step);
    else if (step >= 0)
        core_add_event(core, job, EVENT_DISK_USED, "restored step %lld from the disk, because %s",
                       step, why);
    else
        core_add_event(core, job, EVENT_DISK_USED,
                       "started over, because the disk has no checkpoint and %s", why);
}

void holdings_take_report(struct core *core, struct allocation *allocation,
                          const struct cache_report *report) {
    struct job *job = allocation->job;
    allocation->cache.has_reported = true;
    if (!report)
        return;
    if (!job->cache.is_used)
        core_mark_job_unsaved(core, job);
    job->cache.is_used = true;
    take_shards(core, allocation, report);
    take_troubles(core, allocation, report);
    job->cache.was_read |= report->read_in == job->generation.number;
    if (report->latest && commit_generation(report->latest) == job->generation.number) {
        job->cache.has_committed = true;
        job->cache.floor = MAX(job->cache.floor, report->floor);
    }
    if (report->resumption)
        take_resumption(core, job, report->resumption);
}

bool holder_is_available(const struct allocation *allocation) {
    return host_is_connected(allocation->host) && allocation->host->drain != DRAIN_ABRUPTLY;
}

bool holder_has(const struct allocation *allocation, uint64_t commit, int rank) {
    const GArray *shards = allocation->cache.shards;
    for (guint i = 0; shards && i < shards->len; i++) {
        const struct held_shard *shard = &g_array_index(shards, struct held_shard, i);
        if (shard->commit == commit && shard->rank == rank)
            return true;
    }
    return false;
}

struct cache_summary holdings_sum_up(const struct job *job) {
    struct cache_summary summary = {.safe.id = UINT64_MAX, .safe_ms = NEVER};
    FOR_EACH (struct allocation, allocation, job->allocations) {
        const struct host_cache *cache = &allocation->cache;
        if (!holder_is_available(allocation))
            continue;
        summary.problem = cache->refusal ?: summary.problem ?: cache->copy_problem;
        for (guint i = 0; cache->shards && i < cache->shards->len; i++) {
            const struct held_shard *shard = &g_array_index(cache->shards, struct held_shard, i);
            summary.bytes += shard->size;
            if (shard->commit > summary.newest.id)
                summary.newest =
                    (struct memory_commit){shard->commit, shard->step, shard->world_size};
        }
        if (allocation->node && allocation->node->node_rank < COMMIT_REPORTERS &&
            cache->safe.id < summary.safe.id) {
            summary.safe = cache->safe;
            summary.safe_ms = cache->safe_ms;
        }
    }
    if (summary.safe_ms == NEVER)
        summary.safe.id = 0;
    return summary;
}

static int compare_shards(const void *a, const void *b) {
    const struct held_shard *first = a, *second = b;
    if (first->commit != second->commit)
        return first->commit > second->commit ? -1 : 1;
    return (first->rank > second->rank) - (first->rank < second->rank);
}

const GArray *holdings_index(struct job *job) {
    struct job_cache *cache = &job->cache;
    if (cache->index && cache->index_ms == NEVER)
        return cache->index;
    g_clear_pointer(&cache->index, g_array_unref);
    cache->index = g_array_new(FALSE, FALSE, sizeof(struct held_shard));
    cache->index_ms = NEVER;
    FOR_EACH (struct allocation, allocation, job->allocations)
        if (allocation->cache.shards)
            g_array_append_vals(cache->index, allocation->cache.shards->data,
                                allocation->cache.shards->len);
    g_array_sort(cache->index, compare_shards);
    return cache->index;
}

GArray *core_locate_shard(struct core *core, const struct host *asker, uint64_t key,
                          uint64_t commit, int rank) {
    GArray *found = g_array_new(FALSE, FALSE, sizeof(struct held_shard));
    struct job *job = core_find_job(core, key);
    if (!job || !allocation_find(job, asker))
        return found;
    bool will_do = job->cache.index && core->now_ms - INDEX_STALE_MS < job->cache.index_ms;
    GArray *index = will_do ? job->cache.index : (GArray *)holdings_index(job);
    const struct held_shard wanted = {commit, .rank = rank},
                            *all = (struct held_shard *)index->data;
    guint at;
    if (!g_array_binary_search(index, &wanted, compare_shards, &at))
        return found;
    while (at > 0 && compare_shards(&all[at - 1], &wanted) == 0)
        at--;
    for (; at < index->len && compare_shards(&all[at], &wanted) == 0; at++) {
        const struct allocation *holder = all[at].holder;
        if (holder->host != asker && holder_is_available(holder) && holder->host->transfer_port)
            g_array_append_val(found, all[at]);
    }
    return found;
}
