#include "coordinator/core/schedule/gpus.h"

#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/rank.h"

static bool allocation_lists_gpu(const struct allocation *allocation, guint index) {
    for (guint i = 0; i < allocation->gpus->len; i++)
        if (g_array_index(allocation->gpus, guint, i) == index)
            return true;
    return false;
}

static struct host_gpu *granted_gpu(const struct allocation *allocation, guint position) {
    return &allocation->host->gpus[g_array_index(allocation->gpus, guint, position)];
}

bool allocation_is_granted_gpu(const struct allocation *allocation, const char *id) {
    for (guint i = 0; i < allocation->gpus->len; i++)
        if (g_str_equal(granted_gpu(allocation, i)->id, id))
            return true;
    return false;
}

static guint allocation_wanted_gpus(const struct allocation *allocation) {
    return allocation->granted * MAX(allocation->job->policy.gpus_per_rank, 0);
}

static bool node_has_gpu(const struct node *node, const struct host_gpu *gpu) {
    return node && g_strv_contains((const char *const *)node->gpus, gpu->id);
}

/* How much it would cost the allocation to give up the GPU. */
enum gpu_use { NO_RANK_ON_IT, DEAD_RANK_ON_IT, LIVING_RANK_ON_IT };

static enum gpu_use gpu_use_of(const struct allocation *allocation, const struct host_gpu *gpu) {
    const struct node *node = allocation->node;
    for (int i = 0; node && node->gpus[i]; i++)
        if (g_str_equal(node->gpus[i], gpu->id))
            return rank_lives(&node->ranks[i / allocation->job->policy.gpus_per_rank])
                       ? LIVING_RANK_ON_IT
                       : DEAD_RANK_ON_IT;
    return NO_RANK_ON_IT;
}

/* Which GPUs survivors are on is a guess until their agent says. The grant follows them. */
static void follow_ranks(struct allocation *allocation) {
    for (guint index = 0; index < allocation->host->gpu_count; index++) {
        struct host_gpu *gpu = &allocation->host->gpus[index];
        if (gpu->fault || (gpu->owner && gpu->owner != allocation) ||
            allocation_lists_gpu(allocation, index) ||
            gpu_use_of(allocation, gpu) != LIVING_RANK_ON_IT)
            continue;
        for (guint i = 0; i < allocation->gpus->len; i++) {
            if (gpu_use_of(allocation, granted_gpu(allocation, i)) == NO_RANK_ON_IT) {
                g_array_index(allocation->gpus, guint, i) = index;
                gpu->owner = allocation;
                allocation->must_ask = allocation->is_known_to_agent;
                break;
            }
        }
    }
}

/* A GPU stays owned while a process may be on it, even after the grant has shrunk. */
void allocation_drop_gpus(struct allocation *allocation) {
    struct host_gpu *gpus = allocation->host->gpus;
    for (guint i = allocation->gpus->len; i-- > 0;)
        if (granted_gpu(allocation, i)->fault) {
            g_array_remove_index(allocation->gpus, i);
            allocation->must_ask = allocation->is_known_to_agent;
        }
    if (allocation->job->is_in_place && allocation_busy_node(allocation))
        follow_ranks(allocation);
    for (enum gpu_use most = NO_RANK_ON_IT;
         allocation->gpus->len > allocation_wanted_gpus(allocation); most++)
        for (guint i = allocation->gpus->len;
             i-- > 0 && allocation->gpus->len > allocation_wanted_gpus(allocation);)
            if (gpu_use_of(allocation, granted_gpu(allocation, i)) <= most)
                g_array_remove_index(allocation->gpus, i);
    const struct node *node = allocation_busy_node(allocation);
    for (guint i = 0; i < allocation->host->gpu_count; i++)
        if (gpus[i].owner == allocation && !allocation_lists_gpu(allocation, i) &&
            !node_has_gpu(node, &gpus[i]))
            gpus[i].owner = NULL;
}

static int compare_indices(const void *a, const void *b) {
    return (int)*(const guint *)a - (int)*(const guint *)b;
}

void allocation_take_gpus(struct allocation *allocation) {
    /* Its own come first: those that it still holds for ranks that are stopping. */
    const struct allocation *owners[] = {allocation, NULL};
    for (size_t pass = 0; pass < G_N_ELEMENTS(owners); pass++) {
        for (guint i = 0; i < allocation->host->gpu_count; i++) {
            struct host_gpu *gpu = &allocation->host->gpus[i];
            if (allocation->gpus->len < allocation_wanted_gpus(allocation) &&
                gpu->owner == owners[pass] && !gpu->fault && !allocation_lists_gpu(allocation, i)) {
                gpu->owner = allocation;
                allocation->must_ask = allocation->is_known_to_agent;
                g_array_append_val(allocation->gpus, i);
            }
        }
    }
    g_assert(allocation->gpus->len == allocation_wanted_gpus(allocation));
    g_array_sort(allocation->gpus, compare_indices);
}

char **allocation_gpu_ids(const struct allocation *allocation, guint count) {
    char **ids = g_new0(char *, count + 1);
    bool may_choose = allocation->job->is_in_place && count < allocation->gpus->len;
    guint taken = 0;
    for (int wants_living = may_choose; wants_living >= 0; wants_living--) {
        for (guint i = 0; i < allocation->gpus->len && taken < count; i++) {
            const struct host_gpu *gpu = granted_gpu(allocation, i);
            if (!may_choose || (gpu_use_of(allocation, gpu) == LIVING_RANK_ON_IT) == wants_living)
                ids[taken++] = (char *)gpu->id;
        }
    }
    return ids;
}
