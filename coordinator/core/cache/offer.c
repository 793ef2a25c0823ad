#include "coordinator/core/cache/offer.h"

#include <signal.h>

#include "common/duration.h"
#include "common/each.h"
#include "coordinator/core/cache/holdings.h"
#include "coordinator/core/model/host.h"

/* A generation that fails within this, and before any commit, may have been given a bad one. */
#define AT_ONCE_MS MINUTE_MS

static const struct memory_commit *find_offered(const struct job *job, uint64_t id) {
    const struct job_cache *cache = &job->cache;
    for (int i = 0; cache->offered_to == job->generation.number && i < OFFERED_MAX; i++)
        if (cache->offered[i].id == id && id <= cache->ceiling)
            return &cache->offered[i];
    return NULL;
}

bool offer_allows(const struct job *job, uint64_t commit) {
    return commit >= job->cache.floor &&
           (commit_generation(commit) == job->generation.number || find_offered(job, commit));
}

bool offer_awaits_holder(const struct job *job) {
    if (!job->cache.is_used)
        return false;
    FOR_EACH (struct allocation, allocation, job->allocations) {
        const struct host *host = allocation->host;
        if (host->link == LINK_CLOSED && allocation->is_known_to_agent &&
            (host->awaits_reconnect || allocation->cache.shards))
            return true;
    }
    return false;
}

/* The commit that the last generation began from, if its own code then failed at once. */
static uint64_t find_suspect(const struct job *job) {
    const struct failure *failure = &job->last_failure;
    const struct generation *generation = &job->generation;
    int signo = failure->signo ?: failure->exit_code - 128; /* As a shell reports it. */
    if (failure->generation != generation->number || !job->cache.was_read ||
        job->cache.has_committed ||
        (failure->kind != FAILURE_EXIT && failure->kind != FAILURE_SIGNAL) || signo == SIGKILL ||
        signo == SIGTERM || generation->stop_began_ms - generation->started_ms > AT_ONCE_MS)
        return 0;
    for (int i = 0; i < OFFERED_MAX; i++)
        if (find_offered(job, job->cache.offered[i].id))
            return job->cache.offered[i].id;
    return 0;
}

/* The first rank that lacks a shard of the commit at `*at`, or its world size. Moves past it. */
static int first_missing_rank(const GArray *index, guint *at) {
    const struct held_shard *all = (struct held_shard *)index->data, *first = &all[*at];
    int next = 0;
    for (; *at < index->len && all[*at].commit == first->commit; ++*at)
        next += all[*at].rank == next && all[*at].world_size == first->world_size &&
                all[*at].step == first->step && holder_is_available(all[*at].holder);
    return next;
}

static char *explain_lack(const struct job *job, const struct held_shard *torn, int rank) {
    const char *problem = NULL, *host = NULL;
    FOR_EACH (struct allocation, allocation, job->allocations) {
        if (allocation->cache.refusal)
            return g_strdup_printf("on host %s, %s", allocation->host->name,
                                   allocation->cache.refusal);
        if (allocation->cache.copy_problem) {
            problem = allocation->cache.copy_problem;
            host = allocation->host->name;
        }
    }
    g_autofree char *lack =
        torn ? g_strdup_printf("no host has rank %d's shard of step %lld, and no other commit in "
                               "memory is whole",
                               rank, (long long)torn->step)
             : g_strdup("no host has a commit in memory");
    return problem ? g_strdup_printf("%s (host %s %s)", lack, host, problem)
                   : g_steal_pointer(&lack);
}

void offer_choose(struct job *job) {
    struct job_cache *cache = &job->cache;
    if (!cache->is_used)
        return;
    const GArray *index = holdings_index(job);
    uint64_t suspect = find_suspect(job);
    struct memory_commit whole[OFFERED_MAX] = {0};
    const struct held_shard *torn = NULL;
    int count = 0, torn_rank = 0;
    for (guint at = 0; at < index->len && count < OFFERED_MAX;) {
        const struct held_shard *shard = &g_array_index(index, struct held_shard, at);
        int missing = first_missing_rank(index, &at);
        if (!offer_allows(job, shard->commit))
            continue;
        if (missing < shard->world_size) {
            torn = shard;
            torn_rank = missing;
            continue;
        }
        /* Only with no older one is a suspect kept, since the disk may have nothing. */
        if (count == 1 && whole[0].is_suspect)
            count = 0;
        const struct memory_commit *before = find_offered(job, shard->commit);
        whole[count++] =
            (struct memory_commit){shard->commit, shard->step, shard->world_size,
                                   shard->commit == suspect || (before && before->is_suspect)};
    }
    memcpy(cache->offered, whole, sizeof whole);
    g_free(cache->why_no_offer);
    cache->why_no_offer = count == 0 ? explain_lack(job, torn, torn_rank) : NULL;
}

void offer_give(struct job *job) {
    struct job_cache *cache = &job->cache;
    cache->offered_to = job->generation.number;
    cache->ceiling = cache->offered[0].id;
    cache->was_read = cache->has_committed = cache->has_resumed = false;
    cache->was_refused = cache->has_failed_to_copy = false;
}
