#include "coordinator/core/schedule/placement.h"

#include "common/each.h"
#include "coordinator/core/model/action.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/rank.h"
#include "coordinator/core/model/state.h"
#include "coordinator/core/schedule/gpus.h"
#include "coordinator/core/schedule/home_ranks.h"
#include "coordinator/core/schedule/size.h"
#include "coordinator/core/schedule/topology/domains.h"

static bool is_survivor(const struct allocation *allocation,
                        int (*slots)(const struct allocation *)) {
    return allocation && allocation->node && slots(allocation) > 0 &&
           (allocation->job->is_in_place
                ? allocation->warm > 0 && node_has_living_rank(allocation->node) &&
                      allocation->node->incarnation == allocation->host->incarnation
                : allocation->node->is_survivor);
}

static int compare_hosts(const void *a, const void *b) {
    return strverscmp((*(struct allocation *const *)a)->host->key,
                      (*(struct allocation *const *)b)->host->key);
}

static int compare_fixed_ranks(const void *a, const void *b) {
    return (*(struct allocation *const *)a)->host->dedicated.node_rank -
           (*(struct allocation *const *)b)->host->dedicated.node_rank;
}

static int compare_home_ranks(const void *a, const void *b) {
    return g_array_index((*(struct allocation *const *)a)->home_ranks, int, 0) -
           g_array_index((*(struct allocation *const *)b)->home_ranks, int, 0);
}

static GPtrArray *order_allocations_by_home(const struct job *job) {
    GPtrArray *order = g_ptr_array_new();
    FOR_EACH (struct allocation, allocation, job->allocations)
        if (allocation_ready_slots(allocation) > 0)
            g_ptr_array_add(order, allocation);
    g_ptr_array_sort(order, job->policy.ranks_are_fixed ? compare_fixed_ranks : compare_home_ranks);
    return order;
}

/* Survivors stay where they were, newcomers fill the gaps, and rank 0 goes to a survivor. */
static GPtrArray *order_allocations(const struct job *job,
                                    int (*slots)(const struct allocation *)) {
    g_autoptr(GPtrArray) newcomers = g_ptr_array_new();
    FOR_EACH (struct allocation, allocation, job->allocations)
        if (!is_survivor(allocation, slots) && slots(allocation) > 0)
            g_ptr_array_add(newcomers, allocation);
    g_ptr_array_sort(newcomers, compare_hosts);
    GPtrArray *order = g_ptr_array_new();
    guint placed = 0;
    FOR_EACH (struct node, node, job->generation.nodes) {
        if (is_survivor(node->allocation, slots))
            g_ptr_array_add(order, node->allocation);
        else if (placed < newcomers->len && !job->policy.ranks_by_age)
            g_ptr_array_add(order, newcomers->pdata[placed++]);
    }
    while (placed < newcomers->len)
        g_ptr_array_add(order, newcomers->pdata[placed++]);
    if (job_has_topology(job))
        domains_place_newcomers(job, order, newcomers);
    if (job->policy.ranks_are_fixed) {
        g_ptr_array_sort(order, compare_fixed_ranks);
        if (!job->is_in_place) /* Otherwise rank 0 must have the state to hand on. */
            return order;
    }
    for (guint i = 0; i < order->len; i++) {
        struct allocation *allocation = order->pdata[i];
        if (is_survivor(allocation, slots)) {
            order->pdata[i] = order->pdata[0];
            order->pdata[0] = allocation;
            break;
        }
    }
    return order;
}

static struct node *node_new(struct allocation *allocation, int size) {
    struct node *node = g_new0(struct node, 1);
    node->allocation = allocation;
    allocation->has_had_ranks = true;
    node->host = g_strdup(allocation->host->name);
    node->incarnation = allocation->host->incarnation;
    node->size = size;
    node->ranks = g_new0(struct rank, size);
    node->summary.starting = size;
    node->is_survivor = true;
    node->gpus = allocation_gpu_ids(allocation, size * allocation->job->policy.gpus_per_rank);
    return node;
}

static void choose_addresses(GPtrArray *nodes) {
    const char *head = NULL;
    FOR_EACH (struct node, node, nodes)
        head = head ?: host_head_address(node->allocation->host);
    FOR_EACH (struct node, node, nodes)
        node->address = g_strdup(host_reachable_address(node->allocation->host, head));
}

void generation_retire(struct core *core, struct job *job) {
    FOR_EACH (struct node, node, job->generation.nodes) {
        if (node->allocation)
            node->allocation->node = NULL;
        node->allocation = NULL;
    }
    if (job->generation.number < 0)
        generation_clear(&job->generation);
    else
        core_add_action(core, ACTION_GENERATION_OVER, NULL, job)->past =
            g_memdup2(&job->generation, sizeof job->generation);
}

void generation_form(struct core *core, struct job *job) {
    struct generation next = generation_new(MAX(job->generation.number + 1, job->least_generation));
    next.is_in_home_order = home_ranks_set_the_order(job);
    g_autoptr(GPtrArray) order = next.is_in_home_order
                                     ? order_allocations_by_home(job)
                                     : order_allocations(job, allocation_ready_slots);
    int units_left = job_units(job, allocation_ready_slots);
    FOR_EACH (struct allocation, allocation, order) {
        if (units_left == 0)
            break;
        int size = allocation_ready_slots(allocation);
        if (!job->policy.whole_hosts)
            size = MIN(size, units_left);
        units_left -= job->policy.whole_hosts ? 1 : size;
        struct node *node = node_new(allocation, size);
        node->node_rank = (int)next.nodes->len;
        node->first_rank = next.world_size;
        next.world_size += size;
        g_ptr_array_add(next.nodes, node);
    }
    choose_addresses(next.nodes);
    if (!next.is_in_home_order)
        home_ranks_start_over(job);
    generation_retire(core, job);
    job->generation = next;
    FOR_EACH (struct node, node, next.nodes) {
        node->allocation->node = node;
        node->allocation->told = (struct forecast){node->first_rank, next.world_size};
    }
}

static int granted_slots(const struct allocation *allocation) {
    return allocation->granted;
}

bool generation_forecast(struct job *job) {
    const struct generation *generation = &job->generation;
    guint count = generation->nodes->len;
    /* A spare may replace any host, but never gets rank 0 while another survives. */
    const struct node *last = count > 0 ? generation->nodes->pdata[count - 1] : NULL;
    bool differs = false;
    int world_size = 0;
    FOR_EACH (struct allocation, allocation, job->allocations) {
        const struct node *node = allocation->node, *model = node ?: last;
        allocation->forecast =
            (struct forecast){model ? model->first_rank : 0, generation->world_size};
        differs |= allocation->granted != (node ? node->size : 0);
        world_size += allocation->granted;
    }
    if (!differs && world_size == generation->world_size)
        return false;
    g_autoptr(GPtrArray) order = order_allocations(job, granted_slots);
    int first_rank = 0;
    FOR_EACH (struct allocation, allocation, order) {
        allocation->forecast = (struct forecast){first_rank, world_size};
        first_rank += allocation->granted;
    }
    return true;
}
