#include "coordinator/core/schedule/allocate.h"

#include "common/duration.h"
#include "common/each.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"
#include "coordinator/core/schedule/fit.h"
#include "coordinator/core/schedule/gpu_default.h"
#include "coordinator/core/schedule/gpus.h"
#include "coordinator/core/schedule/preempt.h"
#include "coordinator/core/schedule/size.h"
#include "coordinator/core/schedule/topology/domains.h"

/* One job's view of the pool while slots are granted. */
struct claim {
    struct job *job;
    GPtrArray *hosts; /* That it may use, the preferred first. */
    guint next;       /* The first of them that the surplus has not been sought on. */
    int units, wanted;
};

static int former_size(const struct allocation *allocation) {
    return allocation->node ? allocation->node->size : 0;
}

/* A host that is merely out of reach keeps its slots for as long as it may yet come back. */
static bool may_keep(const struct allocation *allocation) {
    const struct host *host = allocation->host;
    const struct job *job = allocation->job;
    if (allocation->granted == 0 || job->outcome || allocation->cooldown_until_ms ||
        !host_keeps_work(host) || host->is_stuck || host_is_evicting(host, job->key))
        return false;
    if (job->phase == PHASE_RUNNING && allocation->node)
        return allocation_busy_node(allocation) || host_is_connected(host);
    return host_is_connected(host) && !allocation->unreachable &&
           (host->drain == DRAIN_NONE || allocation->node);
}

/* A host that cannot start processes keeps those that it has. */
static int room_to_keep(const struct allocation *allocation) {
    if (!may_keep(allocation))
        return 0;
    /* A restored claim for survivors may be older than another job's ranks there. */
    bool may_be_stale = allocation->host->awaits_reconnect && !allocation_busy_node(allocation);
    int room =
        job_room_on(allocation->job, allocation->host, may_be_stale ? OTHERS_HELD : OTHERS_GRANTED);
    if (!allocation->spawn_error.message)
        return room;
    bool is_running = allocation->job->phase == PHASE_RUNNING && allocation_busy_node(allocation);
    return MIN(room, is_running ? former_size(allocation) : allocation_survivors_left(allocation));
}

/* Surplus that a job is not using yet goes back, so that other jobs' minimums come first. */
static void revise_grants(struct job *job) {
    bool keeps_surplus = job->generation.number >= 0 && job->phase != PHASE_RUNNING;
    FOR_EACH (struct allocation, allocation, job->allocations) {
        /* Until its ranks stop, whether to replace it is decided anew. */
        if (allocation->is_replaced && job->phase == PHASE_RUNNING)
            allocation->granted = former_size(allocation);
        int room = room_to_keep(allocation);
        allocation->granted =
            MIN(allocation->granted, keeps_surplus ? room : MIN(room, former_size(allocation)));
        allocation->kept = allocation->granted;
        allocation->is_replaced = false;
    }
}

static void consider(struct claim *claim, struct host *host, bool despite_cooldown) {
    const struct allocation *allocation = allocation_find(claim->job, host);
    bool is_excluded = allocation && (allocation->spawn_error.message || allocation->unreachable ||
                                      allocation->cooldown_until_ms >= NEVER ||
                                      (allocation->cooldown_until_ms && !despite_cooldown));
    if ((allocation && allocation->granted > 0) ||
        (!is_excluded && job_could_use(claim->job, host)))
        g_ptr_array_add(claim->hosts, host);
}

static int is_last_resort(const struct job *job, const struct host *host) {
    const struct allocation *allocation = allocation_find(job, host);
    return allocation && allocation->slowness && !allocation_busy_node(allocation);
}

static int compare_resorts(const void *a, const void *b, void *job) {
    return is_last_resort(job, *(struct host *const *)a) -
           is_last_resort(job, *(struct host *const *)b);
}

/* Hosts that it ran on come first, then those that are getting ready, then the rest by name, and
 * last those that were slow. */
static void list_hosts(struct core *core, struct claim *claim, bool despite_cooldown) {
    struct job *job = claim->job;
    g_ptr_array_set_size(claim->hosts, 0);
    FOR_EACH (struct node, node, job->generation.nodes)
        if (node->allocation)
            consider(claim, node->allocation->host, despite_cooldown);
    FOR_EACH (struct allocation, allocation, job->allocations)
        if (!allocation->node && allocation->asked > 0)
            consider(claim, allocation->host, despite_cooldown);
    FOR_EACH_HOST (host, core) {
        const struct allocation *allocation = allocation_find(job, host);
        if (!allocation || (!allocation->node && allocation->asked == 0))
            consider(claim, host, despite_cooldown);
    }
    if (job->policy.replaces_stragglers)
        g_ptr_array_sort_with_data(claim->hosts, compare_resorts, job);
}

static int granted_on(const struct job *job, const struct host *host) {
    const struct allocation *allocation = allocation_find(job, host);
    return allocation ? allocation->granted : 0;
}

/* The slots that the job could have on the host now, its own included. */
static int offer_of(const struct job *job, const struct host *host, enum others others) {
    const struct allocation *allocation = allocation_find(job, host);
    int granted = allocation ? allocation->granted : 0;
    if (!host_takes_work(host) || (others == OTHERS_HELD && host->is_reserved) ||
        (allocation && (allocation->spawn_error.message || allocation->unreachable)))
        return granted;
    return MAX(granted, job_room_on(job, host, others));
}

/* Narrows the hosts to one --same group, and returns what that offers. The group that the job
 * is on stays while it offers enough; otherwise the largest is taken. */
static int choose_group(struct claim *claim, enum others others) {
    const struct job *job = claim->job;
    g_autoptr(GHashTable) offers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autofree char *best = NULL, *own = NULL;
    int best_offer = 0;
    FOR_EACH (struct host, host, claim->hosts) {
        char *group = job_label_group(job, host);
        int offer = GPOINTER_TO_INT(g_hash_table_lookup(offers, group)) +
                    job_units_of(job, offer_of(job, host, others));
        if (!own && granted_on(job, host) > 0)
            own = g_strdup(group);
        if (offer > best_offer) {
            best_offer = offer;
            g_free(best);
            best = g_strdup(group);
        }
        g_hash_table_replace(offers, group, GINT_TO_POINTER(offer));
    }
    int own_offer = own ? GPOINTER_TO_INT(g_hash_table_lookup(offers, own)) : 0;
    bool stays = own_offer >= job_min_units(job);
    guint kept = 0;
    FOR_EACH (struct host, host, claim->hosts) {
        g_autofree char *group = job_label_group(job, host);
        if (g_strcmp0(group, stays ? own : best) == 0)
            claim->hosts->pdata[kept++] = host;
        else if (granted_on(job, host) > 0)
            allocation_find(job, host)->granted = 0;
    }
    g_ptr_array_set_size(claim->hosts, (int)kept);
    return stays ? own_offer : best_offer;
}

static int count_offers(struct core *core, struct claim *claim, enum others others,
                        bool despite_cooldown) {
    list_hosts(core, claim, despite_cooldown);
    if (*claim->job->policy.same_labels)
        return choose_group(claim, others);
    int units = 0;
    FOR_EACH (struct host, host, claim->hosts)
        units += job_units_of(claim->job, offer_of(claim->job, host, others));
    return units;
}

/* A host that the job would rather not have counts for nothing, and so stays last. */
static int units_to_pack(const struct job *job, const struct host *host) {
    const struct allocation *allocation = allocation_find(job, host);
    if (is_last_resort(job, host) || (allocation && allocation->is_replaced))
        return 0;
    return job_units_of(job, offer_of(job, host, OTHERS_HELD));
}

/* Before a job with --topology takes more, its hosts are put in the order that packs `units`. */
static void pack_hosts(struct claim *claim, int units) {
    const struct job *job = claim->job;
    if (!job_has_topology(job))
        return;
    int offered = 0;
    FOR_EACH (struct host, host, claim->hosts)
        offered += units_to_pack(job, host);
    units = job_round_down(job, MIN(units, offered));
    if (units <= claim->units)
        return;
    g_autoptr(GPtrArray) hosts = claim->hosts;
    claim->hosts = domains_pack(job, hosts, units, units_to_pack);
}

static void set_grant(struct claim *claim, struct host *host, int slots) {
    int before = granted_on(claim->job, host);
    if (slots == before)
        return;
    claim->units += job_units_of(claim->job, slots) - job_units_of(claim->job, before);
    allocation_obtain(claim->job, host)->granted = slots;
}

static void take_from(struct claim *claim, struct host *host, int up_to) {
    const struct job *job = claim->job;
    int offer = offer_of(job, host, OTHERS_HELD), granted = granted_on(job, host);
    int wanted = MAX(up_to - claim->units, 0);
    if (!job->policy.whole_hosts)
        set_grant(claim, host, granted + MIN(offer - granted, wanted));
    else if (wanted > 0 || (granted > 0 && job_may_grow(job)))
        set_grant(claim, host, offer);
}

/* Gives up what it never ran on first, and the last hosts first, so that few ranks move. */
static void trim_to(struct claim *claim, int units) {
    for (int pass = 0; pass < 2; pass++) {
        for (guint i = claim->hosts->len; i-- > 0 && claim->units > units;) {
            const struct allocation *allocation =
                allocation_find(claim->job, claim->hosts->pdata[i]);
            int kept = allocation && pass == 0 ? former_size(allocation) : 0;
            if (!allocation || allocation->granted <= kept)
                continue;
            if (!claim->job->policy.whole_hosts)
                set_grant(claim, allocation->host,
                          MAX(kept, allocation->granted - (claim->units - units)));
            else if (kept == 0)
                set_grant(claim, allocation->host, 0);
        }
    }
}

/* A node keeps all its slots while more of its ranks may join, and if they are on GPUs, since it
 * is not known here which the survivors have. */
static int slots_of_survivors(const struct allocation *allocation) {
    bool is_on_gpus = allocation->warm > 0 && allocation->job->policy.gpus_per_rank > 0;
    bool may_join = allocation->job->is_in_place && allocation_busy_node(allocation);
    return MAX(allocation->warm, is_on_gpus || may_join ? former_size(allocation) : 0);
}

/* A job that waits for other jobs to end reserves its hosts, so that later jobs cannot starve
 * it. One that the pool could not hold anyway is skipped. */
static void explain_shortage(struct core *core, struct claim *claim) {
    struct job *job = claim->job;
    job->pool_offers = count_offers(core, claim, OTHERS_IGNORED, false);
    bool is_queued = job->pool_offers >= job_min_units(job);
    /* Survivors hold the job's state, but give way to a queued job that is ahead of it. */
    FOR_EACH (struct allocation, allocation, job->allocations)
        allocation->granted = allocation->host->is_reserved
                                  ? 0
                                  : MIN(allocation->granted, slots_of_survivors(allocation));
    if (is_queued) {
        job->shortage = SHORTAGE_QUEUED;
        FOR_EACH (struct host, host, claim->hosts)
            host->is_reserved = true;
    } else if (count_offers(core, claim, OTHERS_IGNORED, true) >= job_min_units(job)) {
        job->shortage = SHORTAGE_COOLDOWN;
    } else {
        job->shortage = SHORTAGE_POOL;
    }
}

static void count_units(struct claim *claim) {
    claim->units = 0;
    FOR_EACH (struct allocation, allocation, claim->job->allocations)
        claim->units += job_units_of(claim->job, allocation->granted);
}

static bool grant_minimum(struct core *core, struct claim *claim) {
    struct job *job = claim->job;
    if (count_offers(core, claim, OTHERS_HELD, false) < job_min_units(job)) {
        explain_shortage(core, claim);
        return false;
    }
    job->shortage = SHORTAGE_NONE;
    count_units(claim);
    if (claim->units < job_min_units(job))
        pack_hosts(claim, claim->wanted);
    FOR_EACH (struct host, host, claim->hosts)
        take_from(claim, host, job_min_units(job));
    trim_to(claim, job_max_units(job));
    return true;
}

/* Nothing but its policy then says what the pool offers it. */
static bool is_unattached(const struct job *job) {
    return job->allocations->len == 0 && !*job->policy.same_labels;
}

static bool wants_the_same_hosts(const struct job *first, const struct job *second) {
    const struct job_policy *a = &first->policy, *b = &second->policy;
    return job_dedication(first) == job_dedication(second) && a->whole_hosts == b->whole_hosts &&
           a->cpus_per_rank == b->cpus_per_rank && a->gpus_per_rank == b->gpus_per_rank &&
           g_strv_equal((const char *const *)a->required_labels,
                        (const char *const *)b->required_labels);
}

/* Saves a long queue a pass over the hosts for each job. One that is queued has reserved all that
 * similar jobs could use, and the pool is as large for them as it was for that one. */
static bool share_shortage(struct job *job, const GPtrArray *refused) {
    if (!is_unattached(job))
        return false;
    FOR_EACH (struct job, earlier, refused) {
        bool fits_pool = earlier->pool_offers >= job_min_units(job);
        if (!wants_the_same_hosts(earlier, job) ||
            (fits_pool && earlier->shortage != SHORTAGE_QUEUED))
            continue;
        job->pool_offers = earlier->pool_offers;
        job->shortage = fits_pool ? SHORTAGE_QUEUED : SHORTAGE_POOL;
        return true;
    }
    return false;
}

static int wanted_units(const struct job *job) {
    if (job_may_grow(job))
        return job_max_units(job);
    return MIN(job_max_units(job), MAX(job_min_units(job), job_units(job, former_size)));
}

/* Processes that wait to join are not traded for slots that have none yet. */
static void take_warm_slots(struct claim *claim) {
    const struct job *job = claim->job;
    if (!job->is_in_place)
        return;
    FOR_EACH (struct host, host, claim->hosts) {
        const struct allocation *allocation = allocation_find(job, host);
        if (!allocation || allocation->warm <= allocation->granted)
            continue;
        int more = job_units_of(job, MAX(allocation->warm, allocation->asked)) -
                   job_units_of(job, allocation->granted);
        take_from(claim, host, MIN(claim->units + more, claim->wanted));
    }
}

/* Host by host, the smallest job first. */
static void share_surplus(GPtrArray *all) {
    g_autoptr(GPtrArray) claims = g_ptr_array_new();
    g_ptr_array_extend(claims, all, NULL, NULL);
    FOR_EACH (struct claim, claim, claims)
        take_warm_slots(claim);
    FOR_EACH (struct claim, claim, claims)
        pack_hosts(claim, claim->wanted);
    while (claims->len > 0) {
        struct claim *smallest = claims->pdata[0];
        FOR_EACH (struct claim, claim, claims)
            if (claim->units < smallest->units)
                smallest = claim;
        if (smallest->next < smallest->hosts->len && smallest->units < smallest->wanted) {
            take_from(smallest, smallest->hosts->pdata[smallest->next++], smallest->wanted);
        } else {
            trim_to(smallest, job_round_down(smallest->job, smallest->units));
            g_ptr_array_remove(claims, smallest);
        }
    }
}

static bool is_slow_for(const struct job *job, const struct host *host) {
    const struct allocation *allocation = allocation_find(job, host);
    return allocation && allocation->slowness;
}

/* The reset must not end the job, and some host must stay to hand on its state. */
static bool may_replace_hosts(const struct job *job) {
    if (!job->policy.replaces_stragglers || job->phase != PHASE_RUNNING ||
        job->resets >= job->policy.reset_limit)
        return false;
    FOR_EACH (struct node, node, job->generation.nodes)
        if (node->allocation && node->allocation->granted > 0 && !node->allocation->slowness)
            return true;
    return false;
}

/* Only for slots that no job wants, and only if they make up for all of the host's. */
static void replace_slow_hosts(struct claim *claim) {
    const struct job *job = claim->job;
    int units = claim->units, spare = 0;
    FOR_EACH (struct host, host, claim->hosts)
        if (!is_slow_for(job, host))
            spare += job_units_of(job, offer_of(job, host, OTHERS_HELD)) -
                     job_units_of(job, granted_on(job, host));
    FOR_EACH (struct host, host, claim->hosts) {
        int own = job_units_of(job, granted_on(job, host));
        if (!is_slow_for(job, host) || own == 0 || own > spare)
            continue;
        spare -= own;
        set_grant(claim, host, 0);
        struct allocation *allocation = allocation_find(job, host);
        allocation->is_replaced = true;
        allocation->kept = 0; /* Its ranks still hold the slots, so none has been freed. */
    }
    pack_hosts(claim, units);
    FOR_EACH (struct host, host, claim->hosts)
        if (!is_slow_for(job, host) && claim->units < units)
            take_from(claim, host, units);
}

static void claim_free(void *self) {
    struct claim *claim = self;
    g_ptr_array_unref(claim->hosts);
    g_free(claim);
}

static void grant_slots(struct core *core) {
    FOR_EACH_HOST (host, core)
        host->is_reserved = false;
    /* Where a host has too little, jobs that are not running give way first, then the latest. */
    for (int runs = 0; runs < 2; runs++) {
        for (guint i = core->active->len; i-- > 0;) {
            struct job *job = core->active->pdata[i];
            if ((job->phase == PHASE_RUNNING) == runs)
                revise_grants(job);
        }
    }
    g_autoptr(GPtrArray) claims = g_ptr_array_new_with_free_func(claim_free);
    g_autoptr(GPtrArray) refused = g_ptr_array_new();
    struct claim *first_queued = NULL;
    FOR_EACH (struct job, job, core->active) {
        if (job->outcome)
            continue;
        /* Until the pool is whole again, it cannot be said whose turn it is. */
        if (core_awaits_reconnects(core) && job->generation.number < 0) {
            job->shortage = SHORTAGE_QUEUED;
            continue;
        }
        if (share_shortage(job, refused))
            continue;
        struct claim *claim = g_new(struct claim, 1);
        *claim = (struct claim){job, g_ptr_array_new(), .wanted = wanted_units(job)};
        if (grant_minimum(core, claim))
            g_ptr_array_add(claims, claim);
        else if (job->shortage == SHORTAGE_QUEUED && !first_queued)
            first_queued = claim;
        else
            claim_free(claim);
        if (job->shortage && is_unattached(job))
            g_ptr_array_add(refused, job);
    }
    if (first_queued) {
        preempt_for(core, first_queued->job, first_queued->hosts);
        claim_free(first_queued);
        FOR_EACH (struct claim, claim, claims)
            count_units(claim);
    }
    share_surplus(claims);
    FOR_EACH (struct claim, claim, claims)
        if (may_replace_hosts(claim->job))
            replace_slow_hosts(claim);
}

static bool has_freed_slots(const struct core *core) {
    FOR_EACH (struct job, job, core->active)
        FOR_EACH (struct allocation, allocation, job->allocations)
            if (allocation->granted < allocation->kept)
                return true;
    return false;
}

void allocate(struct core *core) {
    FOR_EACH (struct job, job, core->active)
        job->may_lack_spares = true;
    FOR_EACH_HOST (host, core)
        if (host_is_in_use(host))
            host->used_ms = core->now_ms;
    gpu_default_choose(core);
    grant_slots(core);
    /* What a job gave up in its turn, the jobs before it have not been offered yet. */
    for (guint turns = core->active->len; turns > 1 && has_freed_slots(core); turns--)
        grant_slots(core);
    FOR_EACH_HOST (host, core) {
        FOR_EACH (struct allocation, allocation, host->allocations)
            allocation_drop_gpus(allocation);
        FOR_EACH (struct allocation, allocation, host->allocations)
            allocation_take_gpus(allocation);
    }
}
