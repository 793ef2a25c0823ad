#include "coordinator/core/lifecycle/explain.h"

#include "common/duration.h"
#include "common/each.h"
#include "common/text.h"
#include "coordinator/core/cache/targets.h"
#include "coordinator/core/health/damping.h"
#include "coordinator/core/health/penalties.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"
#include "coordinator/core/schedule/fit.h"
#include "coordinator/core/schedule/listing.h"
#include "coordinator/core/schedule/size.h"
#include "coordinator/core/schedule/topology/domains.h"

#define NAMES_SHOWN 6
#define REASONS_SHOWN 3

static const struct host_gpu *faulty_gpu(const struct host *host) {
    for (size_t i = 0; i < host->gpu_count; i++)
        if (host->gpus[i].fault)
            return &host->gpus[i];
    return NULL;
}

static bool awaits_first_check(const struct host *host) {
    return host->checks_health && host->health_answered == 0;
}

const char *host_state_name(const struct host *host) {
    if (!host_is_connected(host))
        return host->link == LINK_LEFT ? "absent" : "lost";
    if (host->drain || host->shutdown_reason || host->is_offered)
        return host_slots_used(host) > 0 || host_is_handing_over(host) ? "draining" : "drained";
    if (!host->is_listed)
        return "unlisted";
    if (host->health_fault || host->is_stuck || awaits_first_check(host) ||
        (faulty_gpu(host) && host_healthy_gpus(host) == 0))
        return "unhealthy";
    return host->evictions->len > 0 ? "draining" : "ready";
}

/* Completes "host b ...". NULL for a host that works. */
static char *why_idle(const struct host *host) {
    if (!host_is_connected(host))
        return g_strdup(host->loss);
    if (host->shutdown_reason)
        return g_strdup(host->shutdown_reason);
    if (host->drain)
        return g_strdup("was drained");
    if (host->is_offered)
        return g_strdup("was idle, and has been offered back to --autoscale");
    if (!host->is_listed)
        return g_strdup("is not listed by discovery");
    if (host->health_fault)
        return g_strdup_printf("is unhealthy: %s", host->health_fault);
    if (host->is_stuck)
        return g_strdup("has a process that outlived SIGKILL");
    if (host->evictions->len > 0)
        return g_strdup("is stopping old ranks");
    if (awaits_first_check(host))
        return g_strdup("is having its first health check");
    return NULL;
}

char *explain_host(const struct host *host) {
    g_autofree char *why = why_idle(host);
    if (why)
        return g_strconcat("it ", why, NULL);
    const struct host_gpu *gpu = faulty_gpu(host);
    return gpu ? g_strdup_printf("GPU %s is out: %s", gpu->id, gpu->fault) : g_strdup("");
}

const char *job_state_name(const struct job *job) {
    static const char *const outcomes[] = {[OUTCOME_SUCCEEDED] = "succeeded",
                                           [OUTCOME_FAILED] = "failed",
                                           [OUTCOME_CANCELLED] = "cancelled"};
    if (job->phase >= PHASE_RELEASING)
        return outcomes[job->outcome];
    if (job->phase != PHASE_WAITING)
        return job->generation.is_unreachable ? "waiting" : "running";
    return job->shortage == SHORTAGE_QUEUED ? "queued" : "waiting";
}

static char *join_some(const GPtrArray *items, guint shown, const char *separator) {
    GString *text = g_string_new(NULL);
    for (guint i = 0; i < MIN(items->len, shown); i++)
        g_string_append_printf(text, "%s%s", i ? separator : "", (const char *)items->pdata[i]);
    if (items->len > shown)
        g_string_append_printf(text, " and %u more", items->len - shown);
    return g_string_free(text, FALSE);
}

char *explain_nodes(const struct generation *generation) {
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    FOR_EACH (struct node, node, generation->nodes)
        g_ptr_array_add(names, node->host);
    return join_some(names, NAMES_SHOWN, ", ");
}

char *explain_domains(const struct job *job) {
    g_autoptr(GPtrArray) names = domains_name(job);
    if (names->len == 0)
        return g_strdup("");
    g_autofree char *some = join_some(names, NAMES_SHOWN, ", ");
    return g_strdup_printf(" (%s)", some);
}

static const char *unit_name(const struct job_policy *policy) {
    return policy->whole_hosts ? "host" : "rank";
}

char *explain_range(const struct job_policy *policy) {
    if (policy->max == UNLIMITED)
        return g_strdup_printf("%d or more %ss", policy->min, unit_name(policy));
    if (policy->min == policy->max)
        return g_strdup_printf("%d %s%s", policy->min, unit_name(policy), plural(policy->min));
    return g_strdup_printf("%d to %d %ss", policy->min, policy->max, unit_name(policy));
}

/* Completes "b ...". NULL if the job can use the host. */
static char *why_unused(const struct core *core, const struct job *job, const struct host *host) {
    const struct allocation *allocation = allocation_find(job, host);
    char *idle = why_idle(host);
    if (idle)
        return idle;
    if (allocation && allocation->spawn_error.message)
        return g_strdup_printf("is excluded: %s", allocation->spawn_error.message);
    if (allocation && allocation->unreachable)
        return g_strdup_printf("is excluded: it %s", allocation->unreachable);
    if (allocation && allocation->cooldown_until_ms >= NEVER)
        return g_strdup("is blacklisted");
    if (allocation && allocation->cooldown_until_ms)
        return g_strdup_printf("is blacklisted for another %s",
                               duration_format(allocation->cooldown_until_ms - core->now_ms).text);
    if (host->link == LINK_CLOSED)
        return g_strdup("is reconnecting");
    if (job_could_use(job, host))
        return NULL;
    if (host_healthy_gpus(host) < job->policy.gpus_per_rank)
        return g_strdup("has too few GPUs for --gpus-per-rank");
    if (host->cpus < job->policy.cpus_per_rank)
        return g_strdup("has too few CPUs for --cpus-per-rank");
    return g_strdup(host->slot_cap ? "lacks a label for --require or --same"
                                   : "is given no slots by discovery");
}

static char *explain_lack(const struct core *core, const struct job *job) {
    g_autoptr(GPtrArray) usable = g_ptr_array_new();
    g_autoptr(GPtrArray) reasons = g_ptr_array_new_with_free_func(g_free);
    FOR_EACH_HOST (host, core) {
        if (host->dedicated.job != job_dedication(job))
            continue;
        g_autofree char *why = why_unused(core, job, host);
        if (why)
            g_ptr_array_add(reasons, g_strdup_printf("%s %s", host->name, why));
        else
            g_ptr_array_add(usable, host->name);
    }
    g_autoptr(GPtrArray) absent = listing_without_agents(core, false);
    FOR_EACH (char, name, absent)
        g_ptr_array_add(reasons, g_strdup_printf("%s has no agent", name));
    int needed = job_min_units(job);
    GString *text = g_string_new(NULL);
    g_string_printf(text, "needs %d %s%s, has %d", needed,
                    job->policy.whole_hosts ? "host" : "slot", plural(needed), job->pool_offers);
    g_autofree char *names = join_some(usable, NAMES_SHOWN, ", ");
    g_autofree char *others = join_some(reasons, REASONS_SHOWN, "; ");
    if (*names)
        g_string_append_printf(text, " (%s%s)", names,
                               *job->policy.same_labels ? ", split by --same" : "");
    g_string_append_printf(text, ", lacks %d", needed - job->pool_offers);
    if (*others)
        g_string_append_printf(text, "; %s", others);
    else if (!*names)
        g_string_append(text, "; no agent has joined");
    return g_string_free(text, FALSE);
}

static bool holds_slots_that_suit(const struct job *holder, const struct job *job) {
    FOR_EACH (struct allocation, allocation, holder->allocations)
        if ((allocation->granted > 0 || allocation_busy_node(allocation)) &&
            job_could_use(job, allocation->host))
            return true;
    return false;
}

static char *explain_queue(const struct core *core, const struct job *job) {
    g_autoptr(GPtrArray) holders = g_ptr_array_new_with_free_func(g_free);
    const struct job *first = NULL;
    FOR_EACH (struct job, other, core->active) {
        if (!first && other->shortage == SHORTAGE_QUEUED && !other->outcome)
            first = other;
        if (first && first != job)
            return g_strdup_printf("it is behind job %u in the queue", first->id);
        if (other != job && holds_slots_that_suit(other, job))
            g_ptr_array_add(holders, g_strdup_printf("%u", other->id));
    }
    g_autofree char *ids = join_some(holders, NAMES_SHOWN, ", ");
    return g_strdup_printf("job%s %s hold%s the slots that it needs", plural(holders->len), ids,
                           holders->len == 1 ? "s" : "");
}

static char *explain_delayed_growth(const struct core *core, const struct job *job) {
    if (job->settling_since_ms >= NEVER || job_is_stopping(job))
        return g_strdup("");
    if (damping_ends_ms(job) > core->now_ms)
        return g_strdup_printf(
            "hosts have come and gone, so it will grow in %s if the new ones stay",
            duration_format(damping_ends_ms(job) - core->now_ms).text);
    if (penalties_delay_growth(job))
        return g_strdup("will grow once it has got past where it last failed");
    return g_strdup(
        job->generation.write_watch == WRITE_WATCHED ? "will grow after its next checkpoint" : "");
}

static char *explain_warm_wait(const struct job *job) {
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    FOR_EACH (struct allocation, allocation, job->allocations)
        if (allocation_is_warming(allocation))
            g_ptr_array_add(names, allocation->host->name);
    g_autofree char *hosts = join_some(names, NAMES_SHOWN, ", ");
    return g_strdup_printf("will reset once its imports are done on %s", hosts);
}

char *explain_job(const struct core *core, const struct job *job) {
    const struct generation *generation = &job->generation;
    if (job->phase >= PHASE_RELEASING)
        return g_strdup(job->outcome_detail);
    if (job->recovery.is_being_adopted)
        return g_strdup_printf("adopting generation %d; waiting for the rest of its hosts",
                               job->recovery.generation);
    int64_t hidden_ms = job_hidden_ranks_end(core, job) - core->now_ms;
    bool may_start = job->phase == PHASE_WAITING && !job->outcome;
    if (may_start && job->recovery.is_in_doubt && hidden_ms > 0)
        return g_strdup_printf("the journal is behind, and hosts that are out of touch may be "
                               "running it; their lease ends in %s, or 'muster forget HOST' "
                               "declares a host's ranks gone",
                               duration_format(hidden_ms).text);
    if (may_start && (hidden_ms > 0 ||
                      (job->recovery.is_in_doubt && core->now_ms < core->recovery.arrivals_end_ms)))
        return g_strdup("hosts are reconnecting");
    if (generation->is_unreachable) {
        g_autofree char *hosts = explain_nodes(generation);
        int64_t left_ms = MAX(generation_lease_end(core, generation) - core->now_ms, 0);
        return g_strdup_printf("out of touch with %s, whose ranks may be running still; the lease "
                               "ends in %s, or 'muster forget HOST' confirms that they are gone",
                               hosts, duration_format(left_ms).text);
    }
    if (job->phase == PHASE_STOPPING)
        return g_strdup_printf("stopping its ranks: %s", generation->stop_reason);
    if (job->outcome)
        return g_strdup_printf("stopping its ranks: %s", job->outcome_detail);
    if (job->phase == PHASE_RUNNING && generation->stall.is_announced)
        return g_strdup_printf("stalled for %s: %s",
                               duration_format(core->now_ms - generation->stall.since_ms).text,
                               generation->stall.cause);
    if (job->phase == PHASE_RUNNING && generation->invitation)
        return g_strdup_printf("will reset at its next commit: %s", generation->invitation);
    if (job->phase == PHASE_RUNNING && generation->warm_wait.is_on)
        return explain_warm_wait(job);
    if (job->phase == PHASE_RUNNING)
        return explain_delayed_growth(core, job);
    if (!job->shortage && job->backoff.until_ms > core->now_ms)
        return g_strdup_printf("backing off after %d failures in a row; the next try is in %s",
                               job->backoff.streak,
                               duration_format(job->backoff.until_ms - core->now_ms).text);
    if (job->shortage == SHORTAGE_QUEUED && core_awaits_reconnects(core))
        return g_strdup("hosts are reconnecting");
    if (job->shortage == SHORTAGE_QUEUED)
        return explain_queue(core, job);
    return job->shortage ? explain_lack(core, job) : g_strdup("getting its hosts ready");
}

char *explain_shrink(const struct node *node) {
    if (!node->allocation)
        return NULL;
    const struct host *host = node->allocation->host;
    g_autofree char *why = host_keeps_work(host) ? NULL : why_idle(host);
    if (why)
        return g_strdup_printf("host %s %s", host->name, why);
    if (host->slot_cap < host_slots_used(host))
        return g_strdup_printf("discovery cut host %s to %d slot%s", host->name, host->slot_cap,
                               plural(host->slot_cap));
    if (node->allocation->is_replaced && node->allocation->slowness)
        return g_strdup_printf("host %s %s", host->name, node->allocation->slowness);
    return NULL;
}

char *explain_growth(const struct job *job) {
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    int64_t max_raised_ms = job->generation.max_raised_ms;
    FOR_EACH (struct allocation, allocation, job->allocations) {
        bool is_new = !allocation->node && !(job->is_in_place && allocation->has_had_ranks);
        if (is_new && allocation_ready_slots(allocation) > 0 &&
            allocation->host->joined_ms >= max_raised_ms)
            g_ptr_array_add(names, allocation->host->name);
    }
    if (job->is_owed_growth)
        return g_strdup("the slots that it gave up are free");
    if (names->len == 0 && max_raised_ms)
        return g_strdup("it was scaled");
    if (names->len == 0)
        return g_strdup(job->is_in_place ? "new ranks are ready" : "more slots are free");
    g_autofree char *hosts = join_some(names, NAMES_SHOWN, ", ");
    return g_strdup_printf("host%s %s joined", plural(names->len), hosts);
}
