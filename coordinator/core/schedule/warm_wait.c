#include "coordinator/core/schedule/warm_wait.h"

#include "common/duration.h"
#include "common/each.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/schedule/fit.h"

#define WARM_WAIT_MS (2 * MINUTE_MS)

/* Before a host's deadline, one --grace is left for a checkpoint under way and one for the notice.
 */
static int64_t wait_end(const struct job *job) {
    int64_t end_ms = job->generation.warm_wait.began_ms + WARM_WAIT_MS;
    int64_t deadline_ms = generation_deadline(&job->generation);
    return deadline_ms < NEVER ? MIN(end_ms, deadline_ms - 2 * job->policy.grace_ms) : end_ms;
}

bool warm_wait_holds_growth(struct core *core, struct job *job) {
    struct warm_wait *wait = &job->generation.warm_wait;
    if (job->generation.invitation)
        return false;
    /* In the next round, hosts are told of their new ranks, for which they may import again. */
    wait->is_on = wait->began_ms == NEVER && job_has_imports(job);
    if (wait->is_on)
        core_request_round(core);
    wait->began_ms = MIN(wait->began_ms, core->now_ms);
    FOR_EACH (struct allocation, allocation, job->allocations)
        wait->is_on |= allocation_is_warming(allocation);
    return wait->is_on = wait->is_on && !core_due(core, wait_end(job));
}

/* A host that is faulty, leaving or taken away by discovery may be gone at any moment. */
static bool has_time_to_spare(const struct node *node) {
    const struct host *host = node->allocation->host;
    return host->link == LINK_UP && host->is_listed && !host->shutdown_reason &&
           !host->health_fault &&
           job_room_on(node->allocation->job, host, OTHERS_GRANTED) >= node->size;
}

bool warm_wait_holds_shrink(struct core *core, struct job *job) {
    if (job->shortage || job->generation.yields_to)
        return false;
    FOR_EACH (struct node, node, job->generation.nodes)
        if (node->state != NODE_STOPPED && node->allocation->granted < node->size &&
            !has_time_to_spare(node))
            return false;
    return warm_wait_holds_growth(core, job);
}
