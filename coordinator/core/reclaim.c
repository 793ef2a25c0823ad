#include "coordinator/core/reclaim.h"

#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"

/* The snapshot of a job that only kept survivors there may be older than their stop. */
static void give_up_gpu(struct allocation *allocation, guint index) {
    for (guint i = allocation->gpus->len; i-- > 0;)
        if (g_array_index(allocation->gpus, guint, i) == index)
            g_array_remove_index(allocation->gpus, i);
    allocation->host->gpus[index].owner = NULL;
    allocation->granted = (int)allocation->gpus->len / allocation->job->policy.gpus_per_rank;
}

void allocation_reclaim(struct allocation *allocation) {
    const struct node *node = allocation->node;
    int each = allocation->job->policy.gpus_per_rank;
    if (!allocation_busy_node(allocation) && allocation->warm == 0 &&
        allocation->job->phase != PHASE_RUNNING)
        return;
    for (guint i = 0; i < allocation->host->gpu_count; i++) {
        struct host_gpu *gpu = &allocation->host->gpus[i];
        if (!g_strv_contains((const char *const *)node->gpus, gpu->id))
            continue;
        if (gpu->owner && allocation_busy_node(allocation) && !allocation_busy_node(gpu->owner))
            give_up_gpu(gpu->owner, i);
        if (!gpu->owner) {
            gpu->owner = allocation;
            g_array_append_val(allocation->gpus, i);
        }
    }
    allocation->granted = each > 0 ? (int)allocation->gpus->len / each : node->size;
    allocation->asked = allocation->ready = allocation->is_known_to_agent ? allocation->granted : 0;
    /* Its ranks may have joined in place since. The next report will tell. */
    if (allocation_busy_node(allocation))
        allocation->warm = MAX(allocation->warm, allocation->asked);
}
