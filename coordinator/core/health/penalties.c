#include "coordinator/core/health/penalties.h"

#include "common/duration.h"
#include "common/each.h"
#include "common/text.h"
#include "coordinator/core/health/host_health.h"
#include "coordinator/core/health/retries.h"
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

/* All ranks were there, so nothing tells the host from a bug, and the job has nowhere to go. */
static bool is_left_to_backoff(const struct core *core, const struct allocation *allocation) {
    const struct job *job = allocation->job;
    if (job->last_failure.rank < 0 || job->generation.nodes->len > 1 ||
        !job->policy.backoff_min_ms || job->policy.blacklist_after == 1)
        return false;
    FOR_EACH_HOST (host, core)
        if (host != allocation->host && host_takes_work(host) &&
            host->dedicated.job == job_dedication(job) &&
            host_healthy_gpus(host) >= job->policy.gpus_per_rank)
            return false;
    return true;
}

static void blame_allocation(struct core *core, struct allocation *allocation) {
    int threshold = allocation->job->policy.blacklist_after;
    if (++allocation->blames < threshold || threshold == 0 || is_left_to_backoff(core, allocation))
        return;
    if (allocation->job->policy.cooldown_min_ms >= NEVER) {
        allocation->cooldown_until_ms = NEVER;
        core_add_event(core, allocation->job, EVENT_BLACKLISTED,
                       "host %s is excluded for the rest of the job", allocation->host->name);
        return;
    }
    int64_t cooldown_ms = next_cooldown(core, allocation);
    allocation->cooldown_until_ms = core->now_ms + cooldown_ms;
    allocation->is_refundable = true;
    core_add_event(core, allocation->job, EVENT_BLACKLISTED,
                   "host %s is excluded for %s, having been blamed %d time%s",
                   allocation->host->name, duration_format(cooldown_ms).text, allocation->blames,
                   plural(allocation->blames));
}

/* In the words of muster_launchers.py. */
static bool is_refused_launcher(const struct failure *failure) {
    return failure->message && strstr(failure->message, "muster starts every rank itself, so '");
}

static void count_failure(struct core *core, struct job *job, struct allocation *blamed) {
    const struct failure *failure = &job->last_failure;
    const struct job_policy *policy = &job->policy;
    retries_back_off(core, job);
    job->failures++;
    job->forgiven = 0;
    job->failed_after_ms = retries_generation_age(core, job);
    job->failed_size = job->generation.world_size;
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
    else if (is_refused_launcher(failure))
        job_conclude(core, job, OUTCOME_FAILED, failure_exit_code(failure),
                     "%s; another try would be refused too", failure->summary);
    else if (job->failures > policy->max_failures)
        job_fail_at_limit(core, job, failure_exit_code(failure),
                          (struct job_limit){JOB_LIMIT_MAX_FAILURES, policy->max_failures,
                                             job->failures, failure->summary});
}

void penalties_apply(struct core *core, struct job *job, struct failure *failure) {
    bool is_on_same_host = g_strcmp0(failure->host, job->last_failure.host) == 0;
    /* A bad batch may lie more than STEADY_MS after the checkpoint. */
    if (failure->kind == FAILURE_EXIT && retries_age_recurs(core, job))
        job->failures += job->forgiven;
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
    /* The cause seems to be the host, so there is nothing to wait for without it. */
    if (allocation && allocation->cooldown_until_ms && is_on_same_host)
        job->backoff.until_ms = 0;
}

/* Fewer ranks take longer to get there, and no two runs take quite the same time. */
int64_t penalties_refund_ms(const struct job *job) {
    const struct generation *generation = &job->generation;
    if (job->phase != PHASE_RUNNING || job_is_stopping(job))
        return NEVER;
    int64_t same_work_ms = job->failed_after_ms * MAX(job->failed_size, generation->world_size) /
                           generation->world_size;
    return generation->started_ms + same_work_ms * 3 / 2;
}

static bool awaits_refund(const struct allocation *allocation) {
    return allocation->is_refundable && allocation->failures > 0 && !allocation->cooldown_until_ms;
}

bool penalties_delay_growth(const struct job *job) {
    if (job->failures < job->policy.max_failures)
        return false;
    FOR_EACH (struct allocation, allocation, job->allocations)
        if (awaits_refund(allocation))
            return true;
    return false;
}

/* Returns how many failures no longer count. */
static int refund_if_due(struct core *core, struct allocation *allocation) {
    struct job *job = allocation->job;
    if (!awaits_refund(allocation) || !core_due(core, penalties_refund_ms(job)))
        return 0;
    job->failures -= allocation->failures;
    allocation->refunded = allocation->failures;
    allocation->failures = 0;
    return allocation->refunded;
}

static void advance_cooldown(struct core *core, struct allocation *allocation) {
    struct job *job = allocation->job;
    const char *name = allocation->host->name;
    bool ends = allocation->cooldown_until_ms && core_due(core, allocation->cooldown_until_ms);
    if (ends) {
        allocation->cooldown_until_ms = 0;
        allocation->refunded = 0;
        core_reallocate(core);
    }
    int refund = refund_if_due(core, allocation);
    const char *count = refund == 1 ? "counts" : "count";
    if (ends && refund > 0)
        core_add_event(
            core, job, EVENT_COOLDOWN_ENDED,
            "host %s may work again; the job ran well without it, so %d failure%s no longer %s",
            name, refund, plural(refund), count);
    else if (ends)
        core_add_event(core, job, EVENT_COOLDOWN_ENDED, "host %s may work again", name);
    else if (refund > 0)
        core_add_event(
            core, job, EVENT_COOLDOWN_ENDED,
            "the job has got past where it failed on host %s, so %d failure%s no longer %s", name,
            refund, plural(refund), count);
}

void penalties_advance(struct core *core, struct job *job) {
    stopwatch_run(&job->steady, job->phase == PHASE_RUNNING, core->now_ms);
    bool is_steady = core_due(core, stopwatch_reaches(&job->steady, STEADY_MS));
    if (is_steady) {
        job->forgiven += job->failures;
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
        advance_cooldown(core, allocation);
    }
}
