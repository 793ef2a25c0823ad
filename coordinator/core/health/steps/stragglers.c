#include "coordinator/core/health/steps/stragglers.h"

#include "common/duration.h"
#include "common/each.h"
#include "coordinator/core/health/slow_hosts.h"
#include "coordinator/core/health/steps/own_times.h"
#include "coordinator/core/model/action.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"

/* More hosts than this are slow by the job's design, as when they hold one stage of a pipeline. */
#define HOSTS_NAMED 8
/* A host is replaced once it has stayed slow for both of these. */
#define STAY_MS (15 * SECOND_MS)
#define STAY_BLOCKS 5
#define STAY_DOUBT 0.9
/* A host that was slow and has ranks again shows in this many that it is well. */
#define PROOF_BLOCKS 32

static const struct standing *standing_of(const struct job *job, int rank) {
    return own_times_standing(job->generation.own_times, rank);
}

static bool is_slow_on(const struct job *job, const struct node *node, int rank) {
    return rank >= node->first_rank && rank < node->first_rank + node->size &&
           standing_of(job, rank)->doubt > 0.5;
}

/* -1 if none is slow. */
static int slowest_rank(const struct job *job, const struct node *node) {
    int slowest = -1;
    for (int rank = node->first_rank; rank < node->first_rank + node->size; rank++)
        if (standing_of(job, rank)->is_slow &&
            (slowest < 0 || standing_of(job, rank)->cost > standing_of(job, slowest)->cost))
            slowest = rank;
    return slowest;
}

/* Not one that is slow for another reason. */
static void clear_host(struct core *core, struct allocation *allocation) {
    if (allocation->had_straggler)
        slow_host_clear(core, allocation);
}

/* Such a rank has more to do than the others, and would be slow on any host. */
static void clear_former_hosts(struct core *core, struct job *job, const struct node *node) {
    FOR_EACH (struct allocation, former, job->allocations) {
        int rank = former->straggler_rank;
        if (!former->had_straggler || former->node == node || !is_slow_on(job, node, rank))
            continue;
        core_add_event(core, job, EVENT_STRAGGLER_CLEARED,
                       "host %s is no longer suspected, since rank %d is slow on %s too",
                       former->host->name, rank, node->host)
            ->culprit = (struct culprit){g_strdup(former->host->name), rank};
        clear_host(core, former);
        if (!job->slow_ranks)
            job->slow_ranks = g_array_new(FALSE, FALSE, sizeof(int));
        g_array_append_val(job->slow_ranks, rank);
    }
}

static void name_straggler(struct core *core, struct job *job, struct node *node, int rank) {
    const struct standing *standing = standing_of(job, rank);
    node->straggler = (struct straggler){true, rank, .since_ms = core->now_ms};
    core_add_event(core, job, EVENT_STRAGGLER,
                   "rank %d on %s is a straggler: its peers wait for it in step after step, which "
                   "costs the job %.0f%% of its time",
                   rank, node->host, 100 * standing->cost)
        ->culprit = (struct culprit){g_strdup(node->host), rank, .cost = standing->cost};
    clear_former_hosts(core, job, node);
}

static bool is_slow_anywhere(const struct job *job, const struct node *node) {
    for (guint i = 0; job->slow_ranks && i < job->slow_ranks->len; i++)
        if (is_slow_on(job, node, g_array_index(job->slow_ranks, int, i)))
            return true;
    return false;
}

static void follow_straggler(struct core *core, struct job *job, struct node *node, int rank) {
    struct straggler *straggler = &node->straggler;
    struct allocation *allocation = node->allocation;
    const struct standing *standing = standing_of(job, rank);
    straggler->rank = rank;
    straggler->cost = standing->cost;
    straggler->blocks = standing->doubt >= STAY_DOUBT ? straggler->blocks + 1 : 0;
    if (!job->policy.replaces_stragglers || allocation->slowness ||
        straggler->blocks <= STAY_BLOCKS || core->now_ms < straggler->since_ms + STAY_MS ||
        is_slow_anywhere(job, node))
        return;
    allocation->had_straggler = true;
    allocation->straggler_rank = rank;
    slow_host_replace(core, allocation, "is a straggler");
}

static void clear_straggler(struct core *core, struct job *job, struct node *node, int rank) {
    core_add_event(core, job, EVENT_STRAGGLER_CLEARED, "host %s is no longer a straggler",
                   node->host)
        ->culprit = (struct culprit){g_strdup(node->host), rank};
    node->straggler = (struct straggler){0};
    clear_host(core, node->allocation);
}

static void review_nodes(struct core *core, struct job *job) {
    struct generation *generation = &job->generation;
    int named = 0;
    generation->blocks_compared++;
    FOR_EACH (struct node, node, generation->nodes)
        named += node->straggler.is_named;
    FOR_EACH (struct node, node, generation->nodes) {
        if (!node->allocation)
            continue;
        int rank = slowest_rank(job, node);
        if (rank >= 0 && !node->straggler.is_named && named++ < HOSTS_NAMED)
            name_straggler(core, job, node, rank);
        if (rank >= 0 && node->straggler.is_named)
            follow_straggler(core, job, node, rank);
        else if (node->straggler.is_named)
            clear_straggler(core, job, node, node->straggler.rank);
        else if (rank < 0 && node->allocation->had_straggler &&
                 generation->blocks_compared >= PROOF_BLOCKS)
            clear_straggler(core, job, node, -1);
    }
}

void stragglers_take_samples(struct core *core, struct job *job, int rank,
                             const struct rank_pace_report *report) {
    struct generation *generation = &job->generation;
    if (!report->pace.has_hooks || report->sample_count == 0 || job->phase != PHASE_RUNNING)
        return;
    if (!generation->own_times)
        generation->own_times = own_times_new(generation->world_size);
    for (size_t i = 0; i < report->sample_count; i++)
        if (own_times_add(generation->own_times, rank, &report->samples[i]) > 0)
            review_nodes(core, job);
}

double stragglers_cost(const struct job *job) {
    double cost = 0;
    FOR_EACH (struct node, node, job->generation.nodes)
        cost = MAX(cost, node->straggler.cost);
    return job->phase == PHASE_RUNNING ? cost : 0;
}
