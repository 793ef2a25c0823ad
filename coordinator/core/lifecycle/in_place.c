#include "coordinator/core/lifecycle/in_place.h"

#include "common/duration.h"
#include "common/each.h"
#include "common/text.h"
#include "coordinator/core/lifecycle/orders.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"
#include "coordinator/core/schedule/size.h"

/* Going on short is only worth it if the missing ranks may join later. */
void in_place_choose_start(struct job *job) {
    job->starts_cold = false;
    job->starts_cold =
        !job_may_grow_later(job) || job_units(job, allocation_ready_slots) < job_min_units(job);
}

bool in_place_invite(struct core *core, struct job *job, const char *reason, bool can_wait) {
    struct generation *generation = &job->generation;
    int64_t ends_ms =
        can_wait ? NEVER
                 : MIN(core->now_ms + job->policy.grace_ms, generation_deadline(generation));
    if (!generation->invitation || ends_ms < generation->invitation_ends_ms) {
        text_replace(&generation->invitation, reason);
        generation->invitation_ends_ms = ends_ms;
        FOR_EACH (struct node, node, generation->nodes)
            if (node->state == NODE_RUNNING)
                node_invite(core, node);
    }
    return core_due(core, generation->invitation_ends_ms);
}

/* They hold the job's state, and may want to save it. */
bool in_place_stop_survivors(struct core *core, struct job *job) {
    struct generation *generation = &job->generation;
    bool is_first = !generation->stops_survivors, has_some = false;
    if (is_first)
        generation->kill_ms = core->now_ms + job->policy.grace_ms;
    generation->stops_survivors = true;
    FOR_EACH (struct node, node, generation->nodes) {
        const struct allocation *allocation = node->allocation;
        if (!allocation || allocation->warm == 0 || allocation->host->link != LINK_UP ||
            !node_has_living_rank(node))
            continue;
        has_some = true;
        if (is_first)
            node_stop(core, node);
    }
    return !has_some || core_due(core, generation->kill_ms);
}
