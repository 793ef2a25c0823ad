#include "coordinator/core/cache/targets.h"

#include "common/duration.h"
#include "common/each.h"
#include "coordinator/core/cache/holdings.h"
#include "coordinator/core/cache/offer.h"
#include "coordinator/core/model/action.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/state.h"
#include "coordinator/core/schedule/topology/domains.h"

#define SPARE_SEARCH_PAUSE_MS SECOND_MS

static bool is_leaving(const struct allocation *allocation) {
    const struct host *host = allocation->host;
    return !host_keeps_work(host) || (host->drain && allocation->granted == 0);
}

static bool can_hold(const struct allocation *allocation) {
    return holder_is_available(allocation) && !is_leaving(allocation) &&
           allocation->host->transfer_port && allocation->cache.has_reported;
}

static const char *label_value(const struct host *host, const char *prefix) {
    for (char **label = host->labels; label && *label; label++)
        if (g_str_has_prefix(*label, prefix))
            return *label;
    return NULL;
}

/* Hosts that are likely to be lost together have the same. */
static const char *failure_domain(const struct job *job, const struct host *host) {
    const char *label = domain_label(job, host) ?: label_value(host, "rack=");
    return label ?: label_value(host, "zone=") ?: host->address;
}

static const char *domain_of(const struct allocation *allocation) {
    return failure_domain(allocation->job, allocation->host);
}

static int compare_domains(const void *a, const void *b) {
    return strcmp(domain_of(*(struct allocation **)a), domain_of(*(struct allocation **)b));
}

static bool takes_copies_from(const struct job *job, const struct host *host, const void *domain) {
    return host->transfer_port && g_strcmp0(failure_domain(job, host), domain) != 0;
}

/* Idle hosts, outside `domain` unless that is NULL. They are told of the job as spares are. */
static void recruit_spares(struct core *core, struct job *job, int count, const char *domain) {
    g_autoptr(GPtrArray) spares = domains_find_spares(core, job, count, takes_copies_from, domain);
    FOR_EACH (struct host, host, spares) {
        struct allocation *allocation = allocation_obtain(job, host);
        if (!allocation->is_known_to_agent) {
            allocation->must_ask = true;
            core_request_round(core);
        }
    }
}

/* The domain that has most of the ring, if any has, and by how many hosts. */
static int find_majority(const GPtrArray *ring, const char **ret_domain) {
    const char *domain = NULL;
    int lead = 0;
    FOR_EACH (struct allocation, allocation, ring) {
        domain = lead == 0 ? domain_of(allocation) : domain;
        lead += g_str_equal(domain_of(allocation), domain) ? 1 : -1;
    }
    lead = 0;
    FOR_EACH (struct allocation, allocation, ring)
        lead += g_str_equal(domain_of(allocation), domain) ? 1 : -1;
    *ret_domain = domain;
    return lead;
}

/* Returns whether there were that many. */
static bool add_spares_outside(GPtrArray *ring, const struct job *job, int count,
                               const char *domain) {
    FOR_EACH (struct allocation, allocation, job->allocations) {
        if (count > 0 && can_hold(allocation) && host_is_idle(allocation->host) &&
            takes_copies_from(job, allocation->host, domain)) {
            g_ptr_array_add(ring, allocation);
            count--;
        }
    }
    return count <= 0;
}

/* The hosts that take copies: those that have the job's ranks, or are about to. Idle ones are added
 * so that a job that has been packed into one rack, or is on one host, can lose that too. */
static GPtrArray *form_ring(struct core *core, struct job *job) {
    GPtrArray *ring = g_ptr_array_new();
    FOR_EACH (struct allocation, allocation, job->allocations)
        if (allocation->granted > 0 && can_hold(allocation) &&
            (allocation->node || job->phase != PHASE_RUNNING))
            g_ptr_array_add(ring, allocation);
    const char *crowded = NULL;
    int lead = job_has_topology(job) ? find_majority(ring, &crowded) : 0;
    bool is_balanced = lead <= 0 || add_spares_outside(ring, job, lead, crowded);
    FOR_EACH (struct allocation, allocation, job->allocations)
        if (ring->len < 2 && can_hold(allocation) && !g_ptr_array_find(ring, allocation, NULL) &&
            (allocation->granted > 0 || host_is_idle(allocation->host)))
            g_ptr_array_add(ring, allocation);
    if ((is_balanced && ring->len >= 2) || core->now_ms < job->cache.spare_search_ms)
        return ring;
    job->cache.spare_search_ms = core->now_ms + SPARE_SEARCH_PAUSE_MS;
    if (!is_balanced)
        recruit_spares(core, job, lead, crowded);
    if (ring->len < 2)
        recruit_spares(core, job, 1, NULL);
    return ring;
}

/* In the order of their domains, each copies to the host as far ahead as the largest domain is
 * long. So each takes one host's copies, and from another domain unless one has most hosts. */
static void link_ring(GPtrArray *ring) {
    g_ptr_array_sort(ring, compare_domains);
    guint largest = 1;
    for (guint i = 1, run = 1; i < ring->len; i++) {
        run = compare_domains(&ring->pdata[i - 1], &ring->pdata[i]) == 0 ? run + 1 : 1;
        largest = MAX(largest, run);
    }
    guint shift = largest < ring->len ? largest : 1;
    for (guint i = 0; ring->len > 1 && i < ring->len; i++)
        ((struct allocation *)ring->pdata[i])->cache.target = ring->pdata[(i + shift) % ring->len];
}

static void assign_targets(struct core *core, struct job *job) {
    g_autoptr(GPtrArray) ring = form_ring(core, job);
    uint64_t hash = job->allocations->len;
    FOR_EACH (struct allocation, allocation, ring)
        hash = hash * 31 + allocation->host->incarnation;
    if (hash == job->cache.ring_hash)
        return;
    job->cache.ring_hash = hash;
    FOR_EACH (struct allocation, allocation, job->allocations)
        allocation->cache.target = NULL;
    link_ring(ring);
    guint turn = 0;
    FOR_EACH (struct allocation, allocation, job->allocations)
        if (!allocation->cache.target && ring->len > 0 && ring->pdata[0] != allocation)
            allocation->cache.target = ring->pdata[turn++ % ring->len];
}

static bool target_has_all(const struct allocation *allocation) {
    const GArray *shards = allocation->cache.shards;
    for (guint i = 0; i < shards->len; i++) {
        const struct held_shard *shard = &g_array_index(shards, struct held_shard, i);
        if (offer_allows(allocation->job, shard->commit) &&
            !holder_has(allocation->cache.target, shard->commit, shard->rank))
            return false;
    }
    return true;
}

/* Hosts that run ranks drop old commits by themselves. */
static uint64_t drop_before(const struct allocation *allocation) {
    const GArray *shards = allocation->cache.shards;
    uint64_t floor = allocation->host->drain == DRAIN_ABRUPTLY ? UINT64_MAX
                     : allocation->node                        ? 0
                                                               : allocation->job->cache.floor;
    for (guint i = 0; i < shards->len; i++)
        if (g_array_index(shards, struct held_shard, i).commit < floor)
            return floor;
    return 0;
}

static void instruct(struct core *core, struct allocation *allocation) {
    struct host_cache *cache = &allocation->cache;
    const struct allocation *target = holder_is_available(allocation) ? cache->target : NULL;
    bool hands_over = target && is_leaving(allocation) && !allocation_busy_node(allocation);
    cache->has_handed_over =
        hands_over && (cache->has_handed_over || target_has_all(allocation) ||
                       (cache->copy_problem && cache->told.target == target->host->incarnation));
    if (cache->has_handed_over)
        target = NULL;
    struct cache_order order = {target ? target->host->incarnation : 0, hands_over && target,
                                drop_before(allocation)};
    if (!cache->must_tell && order.target == cache->told.target &&
        order.hands_over == cache->told.hands_over && order.drop_before == cache->told.drop_before)
        return;
    cache->told = order;
    cache->must_tell = false;
    struct action *action = core_add_action(core, ACTION_CACHE, allocation->host, allocation->job);
    action->cache = order;
    action->text = target ? g_strdup(target->host->name) : NULL;
}

void targets_advance(struct core *core, struct job *job) {
    if (!job->cache.is_used || job->phase >= PHASE_RELEASING)
        return;
    /* After a restart, agents go on as they were told until the ring is known again. */
    FOR_EACH (struct allocation, allocation, job->allocations)
        if (allocation->host->awaits_reconnect && allocation->host->link == LINK_CLOSED)
            return;
    assign_targets(core, job);
    FOR_EACH (struct allocation, allocation, job->allocations)
        if (allocation->cache.shards && allocation->host->link == LINK_UP)
            instruct(core, allocation);
}

bool host_is_handing_over(const struct host *host) {
    FOR_EACH (struct allocation, allocation, host->allocations)
        if (allocation->cache.told.target && allocation->cache.shards->len > 0)
            return true;
    return false;
}
