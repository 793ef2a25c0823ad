#include "coordinator/core/schedule/home_ranks.h"

#include "common/each.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/report.h"
#include "coordinator/core/schedule/topology/domains.h"

/* What one allocation is being given. */
struct grant {
    struct allocation *allocation;
    GArray *home_ranks;
};

/* Unless the job keeps them, a process's home rank is its rank, and only newcomers need one. */
static guint wanted_by(const struct allocation *allocation) {
    if (!allocation->job->keeps_home_ranks)
        return MAX(allocation->granted - (allocation->node ? allocation->node->size : 0), 0);
    return MAX(allocation->granted, allocation_busy_node(allocation) ? allocation->node->size : 0);
}

static bool take(struct grant *grant, GHashTable *taken, int rank) {
    const struct job *job = grant->allocation->job;
    if ((!job->keeps_home_ranks && rank < job->generation.world_size) ||
        !g_hash_table_add(taken, GINT_TO_POINTER(rank)))
        return false;
    g_array_append_val(grant->home_ranks, rank);
    return true;
}

static bool lacks_some(const struct grant *grant) {
    return grant->home_ranks->len < wanted_by(grant->allocation);
}

/* Even beyond its slots, since its agent chooses which processes stay. */
static void take_own(struct grant *grant, GHashTable *taken) {
    struct allocation *allocation = grant->allocation;
    for (guint i = 0; i < allocation->home_ranks_in_use->len; i++)
        if (!take(grant, taken, g_array_index(allocation->home_ranks_in_use, int, i)) &&
            !allocation->node)
            allocation->has_home_rank_conflict = true;
}

/* Only where a process may have begun with one. Otherwise a lower one may have come free. */
static void take_former(struct grant *grant, GHashTable *taken) {
    const struct allocation *allocation = grant->allocation;
    if (allocation->node || allocation->may_be_warming || !allocation->job->keeps_home_ranks)
        for (guint i = 0; i < allocation->home_ranks->len && lacks_some(grant); i++)
            take(grant, taken, g_array_index(allocation->home_ranks, int, i));
}

static void take_nodes_ranks(struct grant *grant, GHashTable *taken) {
    const struct node *node = grant->allocation->node;
    for (int i = 0; node && i < node->size && lacks_some(grant); i++)
        take(grant, taken, node->first_rank + i);
}

static int compare_ranks(const void *a, const void *b) {
    return (*(const int *)a > *(const int *)b) - (*(const int *)a < *(const int *)b);
}

static void give(struct grant *grant) {
    struct allocation *allocation = grant->allocation;
    const GArray *home_ranks = grant->home_ranks;
    g_array_sort(grant->home_ranks, compare_ranks);
    allocation->must_ask |=
        home_ranks->len != allocation->home_ranks->len ||
        memcmp(home_ranks->data, allocation->home_ranks->data, home_ranks->len * sizeof(int)) != 0;
    g_array_unref(allocation->home_ranks);
    allocation->home_ranks = grant->home_ranks;
}

/* Those that still lack some come first, by domain, and so get theirs in that order. */
static int compare_domains(const void *a, const void *b, void *job) {
    const struct grant *first = a, *second = b;
    if (!lacks_some(first) || !lacks_some(second))
        return lacks_some(second) - lacks_some(first);
    return domain_compare(job, first->allocation->host, second->allocation->host);
}

/* Nodes come first: their processes hold the job's state. */
void home_ranks_grant(struct job *job) {
    g_autofree struct grant *grants = g_new(struct grant, job->allocations->len);
    size_t count = 0;
    FOR_EACH (struct allocation, allocation, job->allocations) {
        allocation->has_home_rank_conflict = false;
        if (wanted_by(allocation) > 0)
            grants[count++] = (struct grant){allocation, g_array_new(FALSE, FALSE, sizeof(int))};
        else
            g_array_set_size(allocation->home_ranks, 0);
    }
    g_autoptr(GHashTable) taken = g_hash_table_new(NULL, NULL);
    for (int is_node = 1; is_node >= 0; is_node--) {
        for (size_t i = 0; i < count; i++)
            if ((grants[i].allocation->node != NULL) == is_node)
                take_own(&grants[i], taken);
        for (size_t i = 0; i < count; i++)
            if ((grants[i].allocation->node != NULL) == is_node)
                take_former(&grants[i], taken);
    }
    for (size_t i = 0; i < count; i++)
        take_nodes_ranks(&grants[i], taken);
    if (job_has_topology(job) && count > 1)
        g_qsort_with_data(grants, (int)count, sizeof *grants, compare_domains, job);
    int unused = job->keeps_home_ranks ? 0 : job->generation.world_size;
    for (size_t i = 0; i < count; i++) {
        while (lacks_some(&grants[i]))
            take(&grants[i], taken, unused++);
        give(&grants[i]);
    }
}

void home_ranks_take_report(struct allocation *allocation, const struct job_report *report) {
    if (report->is_in_place && report->keeps_home_ranks && !allocation->job->keeps_home_ranks) {
        allocation->job->keeps_home_ranks = true;
        FOR_EACH (struct allocation, other, allocation->job->allocations)
            other->must_ask = other->is_known_to_agent;
    }
    g_array_set_size(allocation->home_ranks_in_use, 0);
    g_array_append_vals(allocation->home_ranks_in_use, report->home_ranks, report->home_rank_count);
    if (report->prepare_serial == allocation->serial)
        allocation->may_be_warming = allocation->warms;
}

bool home_ranks_are_settled(const struct job *job) {
    if (!job->keeps_home_ranks)
        return true;
    FOR_EACH (struct allocation, allocation, job->allocations) {
        const struct host *host = allocation->host;
        bool is_unheard = allocation->node && host->awaits_reconnect && host_is_connected(host);
        if ((is_unheard && job->phase == PHASE_RUNNING) ||
            (host->link == LINK_UP &&
             (int)allocation->home_ranks_in_use->len > allocation_slots_to_ask(allocation)))
            return false;
    }
    return true;
}

bool home_ranks_set_the_order(const struct job *job) {
    if (job->keeps_home_ranks)
        FOR_EACH (struct allocation, allocation, job->allocations)
            if ((allocation->home_ranks_in_use->len > 0 || allocation->may_be_warming) &&
                allocation_ready_slots(allocation) > 0)
                return true;
    return false;
}

void home_ranks_start_over(struct job *job) {
    if (job->keeps_home_ranks) {
        FOR_EACH (struct allocation, allocation, job->allocations) {
            g_array_set_size(allocation->home_ranks, 0);
            allocation->must_ask = allocation->is_known_to_agent;
        }
    }
}
