#include "coordinator/core/health/penalties.h"

#include "common/duration.h"
#include "common/each.h"
#include "common/text.h"
#include "coordinator/core/health/host_health.h"
#include "coordinator/core/model/action.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/event.h"
#include "coordinator/core/model/failure.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"
#include "coordinator/core/model/stopwatch.h"

#define STEADY_MS HOUR_MS

/* Horovod's formula: it doubles each time, with jitter, within the job's bounds. */
static int64_t next_cooldown(struct core *core, struct allocation *allocation) {
    const struct job_policy *policy = &allocation->job->policy;
    allocation->cooldowns++;
    double factor =
        (double)(INT64_C(1) << MIN(allocation->cooldowns, 40)) + g_rand_double(core->random);
    return (int64_t)MIN((double)policy->cooldown_min_ms * factor, (double)policy->cooldown_max_ms);
}

static void blame_allocation(struct core *core, struct allocation *allocation) {
    int threshold = allocation->job->policy.blacklist_after;
    if (++allocation->blames < threshold || threshold == 0)
        return;
    if (allocation->job->policy.cooldown_min_ms >= NEVER) {
        allocation->cooldown_until_ms = NEVER;
        core_add_event(core, allocation->job, EVENT_BLACKLISTED,
                       "host %s sits out for the rest of the job", allocation->host->name);
        return;
    }
    int64_t cooldown_ms = next_cooldown(core, allocation);
    allocation->cooldown_until_ms = core->now_ms + cooldown_ms;
    allocation->is_refundable = true;
    core_add_event(core, allocation->job, EVENT_BLACKLISTED,
                   "host %s sits out for %s, having been blamed %d time%s", allocation->host->name,
                   duration_format(cooldown_ms).text, allocation->blames,
                   plural(allocation->blames));
}

static void count_failure(struct core *core, struct job *job, struct allocation *blamed) {
    const struct failure *failure = &job->last_failure;
    const struct job_policy *policy = &job->policy;
    job->failures++;
    job->steady = (struct stopwatch){0};
    /* Otherwise a bug that strikes one rank would be put down to each host in turn, for ever. */
    FOR_EACH (struct allocation, allocation, job->allocations) {
        allocation->is_refundable = false;
        if (allocation != blamed) {
            job->failures += allocation->refunded;
            allocation->refunded = 0;
        }
    }
    if (blamed)
        blamed->failures++;
    if (policy->fatal_exit_code && failure->exit_code == policy->fatal_exit_code)
        job_conclude(core, job, OUTCOME_FAILED, failure->exit_code,
                     "%s; that is its --fatal-exit-code", failure->summary);
    else if (job->failures > policy->max_failures)
        job_fail_at_limit(core, job, failure_exit_code(failure),
                          (struct job_limit){JOB_LIMIT_MAX_FAILURES, policy->max_failures,
                                             job->failures, failure->summary});
}

void penalties_apply(struct core *core, struct job *job, struct failure *failure) {
    failure_clear(&job->last_failure);
    job->last_failure = *failure;
    *failure = (struct failure){0};
    failure = &job->last_failure;
    failure->generation = MAX(job->generation.number, 0);
    failure->at_ms = core->now_ms;
    struct host *host = failure->blames_host ? core_find_host(core, failure->host) : NULL;
    struct allocation *allocation = host ? allocation_find(job, host) : NULL;
    if (failure->rank >= 0)
        count_failure(core, job, allocation);
    if (host)
        host_check_health(core, host);
    if (allocation && !job->outcome)
        blame_allocation(core, allocation);
}

static void end_cooldown(struct core *core, struct allocation *allocation) {
    struct job *job = allocation->job;
    int refund = allocation->is_refundable ? allocation->failures : 0;
    job->failures -= refund;
    allocation->failures -= refund;
    allocation->refunded = refund;
    allocation->cooldown_until_ms = 0;
    if (refund > 0)
        core_add_event(
            core, job, EVENT_COOLDOWN_ENDED,
            "host %s may work again; the job ran well without it, so %d failure%s no longer "
            "count%s",
            allocation->host->name, refund, plural(refund), refund == 1 ? "s" : "");
    else
        core_add_event(core, job, EVENT_COOLDOWN_ENDED, "host %s may work again",
                       allocation->host->name);
    core_reallocate(core);
}

void penalties_advance(struct core *core, struct job *job) {
    stopwatch_run(&job->steady, job->phase == PHASE_RUNNING, core->now_ms);
    bool is_steady = core_due(core, stopwatch_reaches(&job->steady, STEADY_MS));
    if (is_steady) {
        job->failures = 0;
        job->steady.elapsed_ms = 0;
    }
    FOR_EACH (struct allocation, allocation, job->allocations) {
        if (is_steady) {
            allocation->failures = allocation->refunded = 0;
            /* Only a host that was there for it has shown that it is well. */
            if (allocation->node)
                allocation->blames = 0;
        }
        allocation->is_refundable &= job->shortage == SHORTAGE_NONE;
        if (allocation->cooldown_until_ms && core_due(core, allocation->cooldown_until_ms))
            end_cooldown(core, allocation);
    }
}
