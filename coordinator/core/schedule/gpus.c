#include "coordinator/core/schedule/gpus.h"

#include "common/each.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/rank.h"
#include "coordinator/core/schedule/topology/packing.h"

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

static bool lacks_gpus(const struct allocation *allocation) {
    return allocation->gpus->len < allocation_wanted_gpus(allocation);
}

static void take_if_owned_by(struct allocation *allocation, struct host_gpu *gpu,
                             const struct allocation *owner) {
    guint index = (guint)(gpu - allocation->host->gpus);
    if (!lacks_gpus(allocation) || gpu->owner != owner || gpu->fault ||
        allocation_lists_gpu(allocation, index))
        return;
    gpu->owner = allocation;
    allocation->must_ask = allocation->is_known_to_agent;
    g_array_append_val(allocation->gpus, index);
}

/* Free GPUs that are near each other, and near those that it has. */
static void take_near_gpus(struct allocation *allocation) {
    const struct host *host = allocation->host;
    struct packing *packing = packing_new(3, NULL, NULL);
    for (struct host_gpu *gpu = host->gpus; gpu < host->gpus + host->gpu_count; gpu++) {
        const void *groups[] = {GUINT_TO_POINTER(gpu->socket), GUINT_TO_POINTER(gpu->numa_node),
                                GUINT_TO_POINTER(gpu->pci_switch)};
        bool is_own = gpu->owner == allocation;
        packing_add(packing, groups, gpu, !gpu->fault && (is_own || !gpu->owner), is_own);
    }
    g_autoptr(GPtrArray) order = packing_finish(packing, (int)allocation_wanted_gpus(allocation));
    FOR_EACH (struct host_gpu, gpu, order)
        take_if_owned_by(allocation, gpu, NULL);
}

static bool has_choice_of_gpus(const struct allocation *allocation) {
    const struct host *host = allocation->host;
    bool is_located = false;
    guint usable = 0;
    for (const struct host_gpu *gpu = host->gpus; gpu < host->gpus + host->gpu_count; gpu++) {
        is_located |= gpu->pci_switch != 0;
        usable += !gpu->fault && (!gpu->owner || gpu->owner == allocation);
    }
    return is_located && usable > allocation_wanted_gpus(allocation);
}

void allocation_take_gpus(struct allocation *allocation) {
    const struct host *host = allocation->host;
    /* Its own come first: those that it still holds for ranks that are stopping. */
    for (guint i = 0; i < host->gpu_count && lacks_gpus(allocation); i++)
        take_if_owned_by(allocation, &host->gpus[i], allocation);
    if (lacks_gpus(allocation) && has_choice_of_gpus(allocation))
        take_near_gpus(allocation);
    for (guint i = 0; i < host->gpu_count && lacks_gpus(allocation); i++)
        take_if_owned_by(allocation, &host->gpus[i], NULL);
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
