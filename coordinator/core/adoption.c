#include "coordinator/core/adoption.h"

#include "common/each.h"
#include "common/text.h"
#include "coordinator/core/lifecycle/explain.h"
#include "coordinator/core/lifecycle/orders.h"
#include "coordinator/core/lifecycle/stopping.h"
#include "coordinator/core/model/action.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/rank.h"
#include "coordinator/core/progress/goodput.h"
#include "coordinator/core/reclaim.h"
#include "coordinator/core/schedule/gpus.h"
#include "coordinator/core/schedule/placement.h"

static void give_up_slots(struct allocation *allocation) {
    allocation->granted = 0;
    allocation_drop_gpus(allocation);
}

/* What we took for the job's ranks was fenced off long ago. */
static void begin_adoption(struct core *core, struct job *job, const struct host_hello *hello,
                           const struct job_report *report) {
    FOR_EACH (struct allocation, allocation, job->allocations) {
        struct node *node = allocation_busy_node(allocation);
        bool has_old_ranks = allocation->found || (node && node->was_seen_running);
        if (node)
            node->state = NODE_STOPPED;
        if (has_old_ranks) {
            host_evict(core, allocation->host, job->key);
            allocation_clear_agent_state(allocation);
        }
    }
    const struct node_memory *told = report->memory->node;
    job->phase = PHASE_WAITING;
    job->generation.is_unreachable = false;
    job->recovery = (struct job_recovery){
        .is_unconfirmed = true,
        .is_in_doubt = true,
        .position = hello->mark.position,
        .is_being_adopted = true,
        .generation = report->generation,
        .node_count = told->node_count,
        .world_size = told->world_size,
        .is_in_home_order = told->is_in_home_order,
        .started_ms = core->now_ms - told->age_ms,
    };
    int gpus_per_rank = (int)told->gpu_count / told->size;
    FOR_EACH (struct allocation, allocation, job->allocations)
        if (gpus_per_rank != job->policy.gpus_per_rank)
            give_up_slots(allocation);
    job->policy.gpus_per_rank = gpus_per_rank;
    job->started_ms = MIN(job->started_ms, job->recovery.started_ms);
    core_mark_job_unsaved(core, job);
}

static void take_progress(struct job *job, const struct job_progress *progress) {
    struct job_policy policy = job->policy;
    struct muster_error unused;
    policy.min = progress->min;
    policy.max = progress->max;
    if (job_policy_check(&policy, &unused) == 0)
        job->policy = policy;
    job->resets = progress->resets;
    job->failures = progress->failures;
    job->started_ms = job->recovery.started_ms - progress->age_ms;
}

static struct node *node_new(const char *host, const char *address, int size, size_t gpu_count) {
    struct node *node = g_new0(struct node, 1);
    node->host = g_strdup(host);
    node->address = g_strdup(address);
    node->size = node->summary.starting = size;
    node->ranks = g_new0(struct rank, size);
    node->gpus = g_new0(char *, gpu_count + 1);
    for (size_t i = 0; i < gpu_count; i++)
        node->gpus[i] = (char *)g_intern_static_string("");
    return node;
}

static void note_found(struct job *job, struct host *host, const struct job_report *report) {
    const struct node_memory *told = report->memory->node;
    struct allocation *allocation = allocation_obtain(job, host);
    g_clear_pointer(&allocation->found, node_free);
    struct node *node = node_new(host->name, told->address, told->size, told->gpu_count);
    node->incarnation = host->incarnation;
    node->node_rank = told->node_rank;
    node->first_rank = told->first_rank;
    node->state = NODE_RUNNING;
    node->is_survivor = true;
    node->was_seen_running = report->has_processes;
    for (size_t i = 0; i < told->gpu_count; i++)
        node->gpus[i] = (char *)g_intern_string(told->gpus[i]);
    allocation->found = node;
    allocation->is_known_to_agent = allocation->has_had_ranks = true;
    if (told->progress)
        take_progress(job, told->progress);
}

static bool fits(const struct job *job, const struct job_report *report) {
    const struct job_recovery *recovery = &job->recovery;
    const struct node_memory *told = report->memory->node;
    return recovery->is_being_adopted && report->generation == recovery->generation &&
           told->node_count == recovery->node_count && told->world_size == recovery->world_size &&
           told->gpu_count == (size_t)told->size * job->policy.gpus_per_rank;
}

void adoption_take_hello(struct core *core, struct host *host, const struct host_hello *hello) {
    if (hello->mark.term != core->settings.term)
        core->recovery.arrivals_end_ms = core->now_ms + core->settings.host_timeout_ms;
    for (size_t i = 0; i < hello->job_count; i++) {
        const struct job_report *report = &hello->jobs[i];
        struct job *job = core_find_job(core, report->job);
        if (!job || !job->recovery.is_unconfirmed || !report->memory || !report->memory->node)
            continue;
        int known =
            job->recovery.is_being_adopted ? job->recovery.generation : job->generation.number;
        if (report->generation > known && job->phase < PHASE_RELEASING)
            begin_adoption(core, job, hello, report);
        if (fits(job, report))
            note_found(job, host, report);
    }
}

static void append_node(struct generation *generation, struct node *node) {
    node->node_rank = (int)generation->nodes->len;
    node->first_rank = generation->world_size;
    generation->world_size += node->size;
    g_ptr_array_add(generation->nodes, node);
}

/* Nothing is known of them but how many ranks they have together. */
static void append_missing(const struct job *job, struct generation *generation, int end_rank) {
    while (generation->world_size < end_rank) {
        int size = MIN(end_rank - generation->world_size, HOST_CPUS_MAX);
        struct node *node = node_new("unknown", "", size, (size_t)size * job->policy.gpus_per_rank);
        node->state = NODE_STOPPED;
        node->loss = g_strdup("did not report its ranks to the new coordinator");
        node->is_blameless = node->is_unknown = true;
        append_node(generation, node);
    }
}

static int compare_first_ranks(const void *a, const void *b) {
    return (*(struct allocation *const *)a)->found->first_rank -
           (*(struct allocation *const *)b)->found->first_rank;
}

static struct generation assemble(struct core *core, struct job *job, GPtrArray *found) {
    struct generation generation = generation_new(job->recovery.generation);
    g_ptr_array_sort(found, compare_first_ranks);
    FOR_EACH (struct allocation, allocation, found) {
        host_end_eviction(allocation->host, job->key);
        if (allocation->found->first_rank < generation.world_size) {
            host_evict(core, allocation->host, job->key);
            allocation_clear_agent_state(allocation);
            continue;
        }
        append_missing(job, &generation, allocation->found->first_rank);
        allocation->found->allocation = allocation;
        append_node(&generation, g_steal_pointer(&allocation->found));
    }
    append_missing(job, &generation, job->recovery.world_size);
    generation.is_announced = true;
    generation.is_in_home_order = job->recovery.is_in_home_order;
    generation.started_ms = generation.announced_ms = job->recovery.started_ms;
    generation.last_output_ms = core->now_ms;
    return generation;
}

/* Other jobs had these slots only as far as the journal knew. */
static void take_over(struct core *core, struct node *node) {
    struct allocation *own = node->allocation;
    own->node = node;
    FOR_EACH (struct allocation, other, own->host->allocations)
        if (other != own && !allocation_busy_node(other) && other->warm == 0)
            give_up_slots(other);
    /* Ranks that have ended may have left their slots to a job that is being adopted too. */
    if (node->was_seen_running || own->warm > 0)
        allocation_reclaim(own);
    own->must_ask = true;
    core_add_action(core, ACTION_QUERY_RANKS, own->host, own->job)->serial = ++core->serial;
}

static void adopt(struct core *core, struct job *job, GPtrArray *found) {
    FOR_EACH (struct allocation, allocation, job->allocations)
        give_up_slots(allocation);
    goodput_skip_generations(job);
    generation_retire(core, job);
    job->generation = assemble(core, job, found);
    job->phase = PHASE_RUNNING;
    job->has_run = true;
    job->starts_cold = job->shortage_is_reported = false;
    job->settling_since_ms = NEVER;
    job->below_minimum = (struct stopwatch){0};
    g_clear_pointer(&job->reset_reason, g_free);
    FOR_EACH (struct node, node, job->generation.nodes)
        if (node->allocation)
            take_over(core, node);
    g_autofree char *hosts = explain_nodes(&job->generation);
    int size = job->generation.world_size;
    core_add_event(core, job, EVENT_ADOPTED,
                   "adopted generation %d, which the journal did not record: %d rank%s on %s",
                   job->generation.number, size, plural(size), hosts);
    stop_for_outcome(core, job);
}

void adoption_advance(struct core *core, struct job *job) {
    if (!job->recovery.is_being_adopted)
        return;
    g_autoptr(GPtrArray) found = g_ptr_array_new();
    FOR_EACH (struct allocation, allocation, job->allocations)
        if (allocation->found)
            g_ptr_array_add(found, allocation);
    /* A job would be moved off hosts that discovery has yet to list. */
    bool is_ready = (int)found->len >= job->recovery.node_count &&
                    (core->listing || !core->settings.has_discovery);
    if (!is_ready && !core_due(core, MAX(core->recovery.arrivals_end_ms, core->timeouts_resume_ms)))
        return;
    job->recovery.is_being_adopted = false;
    if (found->len > 0)
        adopt(core, job, found);
    core_reallocate(core);
}
