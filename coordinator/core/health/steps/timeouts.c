#include "coordinator/core/health/steps/timeouts.h"

#include "common/duration.h"
#include "common/each.h"
#include "coordinator/core/health/blame.h"
#include "coordinator/core/health/steps/stalls.h"
#include "coordinator/core/model/pace.h"
#include "coordinator/core/model/rank.h"

static bool has_timed_out(const struct generation *generation) {
    FOR_EACH (struct node, node, generation->nodes)
        if (node_has_timed_out(node))
            return true;
    return false;
}

/* The lower, the likelier it is the one; NEVER if it cannot be. One that has timed out too may be
 * slow to exit, but it was seen waiting until then. */
static int64_t score(const struct core *core, const struct generation *generation,
                     const struct node *node, int local_rank) {
    const struct stall *stall = &generation->stall;
    if (node->state != NODE_RUNNING || node->ranks[local_rank].state != RANK_RUNNING ||
        !node->paces)
        return NEVER;
    const struct pace *pace = &node->paces[local_rank];
    if (pace->is_stopped)
        return -1;
    bool is_idle =
        stall->busy_ms[node->first_rank + local_rank] < (stall->moved_ms + core->now_ms) / 2;
    return pace->has_hooks && !pace->has_ended && is_idle ? pace->collectives : NEVER;
}

static int64_t most_collectives(const struct generation *generation) {
    int64_t most = 0;
    FOR_EACH (struct node, node, generation->nodes)
        for (int i = 0; node->paces && i < node->size; i++)
            most = MAX(most, node->paces[i].collectives);
    return most;
}

void timeouts_find_cause(struct core *core, struct job *job) {
    struct generation *generation = &job->generation;
    if (generation->awaited.has_timed_out || !has_timed_out(generation))
        return;
    const struct node *cause = NULL;
    int local_rank = 0;
    bool spans_hosts = false;
    int64_t least = most_collectives(generation);
    FOR_EACH (struct node, node, generation->nodes) {
        for (int i = 0; i < node->size && !generation->awaited.node; i++) {
            int64_t own = score(core, generation, node, i);
            spans_hosts =
                own == least ? spans_hosts || (cause && cause != node) : spans_hosts && own > least;
            if (own >= least)
                continue;
            least = own;
            cause = node;
            local_rank = i;
        }
    }
    if (cause) {
        stalls_await(core, job, cause, local_rank);
        generation->awaited.is_guess = spans_hosts;
    }
    generation->awaited.has_timed_out = generation->awaited.node != NULL;
}
