#include "coordinator/core/schedule/size.h"

#include "common/each.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"
#include "coordinator/core/schedule/fit.h"

int job_units_of(const struct job *job, int slots) {
    return job->policy.whole_hosts ? slots > 0 : slots;
}

int job_round_down(const struct job *job, int units) {
    return units - units % job->policy.multiple_of;
}

int job_units(const struct job *job, int (*slots)(const struct allocation *)) {
    int units = 0;
    FOR_EACH (struct allocation, allocation, job->allocations)
        units += job_units_of(job, slots(allocation));
    return job_round_down(job, units);
}

int job_min_units(const struct job *job) {
    return job->kept_units ?: job_round_down(job, job->policy.min + job->policy.multiple_of - 1);
}

int job_max_units(const struct job *job) {
    return job->kept_units ?: job_round_down(job, job->policy.max);
}

static bool has_finished_rank(const struct generation *generation) {
    FOR_EACH (struct node, node, generation->nodes)
        if (node->summary.finished > 0)
            return true;
    return false;
}

bool job_may_grow(const struct job *job) {
    return job->phase != PHASE_RUNNING ||
           (job->policy.grow != GROW_NEVER &&
            (job->resets < job->policy.reset_limit || job->is_owed_growth) &&
            !has_finished_rank(&job->generation));
}

bool job_may_grow_later(const struct job *job) {
    return job->policy.grow != GROW_NEVER && job->resets < job->policy.reset_limit;
}

bool job_has_settled(struct core *core, struct job *job) {
    job->settling_since_ms = MIN(job->settling_since_ms, core->now_ms);
    return job_units(job, allocation_ready_slots) >= job_max_units(job) ||
           core_due(core, job->settling_since_ms + job->policy.settle_ms);
}

int64_t job_hidden_ranks_end(const struct core *core, const struct job *job) {
    bool is_in_doubt = job->recovery.is_in_doubt;
    if (!job->recovery.is_unconfirmed || !(is_in_doubt || core_awaits_reconnects(core)))
        return 0;
    int64_t end_ms = 0;
    int units = 0;
    FOR_EACH_HOST (host, core) {
        if (!host->awaits_reconnect || host->link > LINK_LOST || !job_labels_fit(job, host))
            continue;
        units += job_units_of(job, job_room_on(job, host, OTHERS_IGNORED));
        end_ms = MAX(end_ms, host->heard_ms + MAX(host->lease_ms, core->settings.lease_ms));
    }
    if (units < job_min_units(job))
        return 0;
    /* Otherwise they only get the time to tell us that the journal is behind. */
    return is_in_doubt ? end_ms + FAILURE_GRACE_MS : core->timeouts_resume_ms;
}
