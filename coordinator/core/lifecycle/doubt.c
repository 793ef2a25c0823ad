#include "coordinator/core/lifecycle/doubt.h"

#include "common/each.h"
#include "coordinator/core/model/action.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/schedule/size.h"

#define SKIPPED_GENERATIONS_MAX 10000000

/* No generation starts before some node of the last one has stopped. */
static bool runs_on_every_node(const struct job *job) {
    FOR_EACH (struct node, node, job->generation.nodes)
        if (!node->was_seen_running)
            return false;
    return job->phase == PHASE_RUNNING;
}

static void confirm(struct core *core, struct job *job) {
    if (job->recovery.is_in_doubt)
        core_mark_job_unsaved(core, job);
    job->recovery = (struct job_recovery){0};
}

/* An agent that died while we were away may be started again, and tell the time. */
static bool seems_overdue(const struct core *core, const struct job *job) {
    if (!job->policy.time_limit_ms || core->now_ms - job->policy.time_limit_ms < job->started_ms)
        return false;
    FOR_EACH (struct allocation, allocation, job->allocations)
        if (allocation->host->awaits_reconnect)
            return true;
    return false;
}

/* A wrong clock would end a job that has a time limit. Any other waits only for its own hosts. */
static bool awaits_clock_check(struct core *core, const struct job *job) {
    if (core->recovery.has_checked_clock || !job->recovery.has_unchecked_moments ||
        !(core_awaits_reconnects(core) || seems_overdue(core, job)))
        return false;
    bool must_wait = job->policy.time_limit_ms || core->up.length == 0;
    FOR_EACH (struct allocation, allocation, job->allocations)
        must_wait |= allocation->host->awaits_reconnect;
    return must_wait && !core_due(core, core->timeouts_resume_ms);
}

bool doubt_holds_job(struct core *core, struct job *job) {
    if (job->recovery.is_being_adopted)
        return true;
    if (!job->recovery.is_unconfirmed || job->outcome)
        return false;
    if (awaits_clock_check(core, job))
        return true;
    job->recovery.has_unchecked_moments = false;
    if (runs_on_every_node(job))
        confirm(core, job);
    return job->recovery.is_in_doubt && !core_due(core, core->recovery.arrivals_end_ms);
}

bool doubt_holds_start(struct core *core, struct job *job) {
    const struct job_recovery *recovery = &job->recovery;
    if (!recovery->is_unconfirmed)
        return false;
    if (!core_due(core, job_hidden_ranks_end(core, job)))
        return true;
    /* Each generation takes a commit, so there have been no more of them than positions. */
    uint64_t unknown = core_mark(core).position - recovery->position;
    if (recovery->is_in_doubt && (job->generation.number >= 0 ||
                                  g_hash_table_contains(core->recovery.started_jobs, &job->key)))
        job->least_generation =
            MAX(job->least_generation,
                job->generation.number + 1 + (int)MIN(unknown, SKIPPED_GENERATIONS_MAX));
    confirm(core, job);
    return false;
}
