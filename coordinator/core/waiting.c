/* A job without a running generation: it starts the next, waits, or runs out of time. */
#include "common/text.h"
#include "coordinator/core/blame.h"
#include "coordinator/core/internal.h"

/* Getting ready takes a spare milliseconds. Waiting that out saves a second reset; a host that
 * takes longer than this joins later. */
#define READY_WAIT_MS SECOND_MS

static int expected_slots(const struct allocation *allocation) {
    return job_counts_warm_only(allocation->job) ? MIN(allocation->granted, allocation->warm)
                                                 : allocation->granted;
}

bool job_has_settled(struct core *core, struct job *job) {
    job->settling_since_ms = MIN(job->settling_since_ms, core->now_ms);
    return job_units(job, allocation_ready_slots) >= job_ceiling(job) ||
           core_due(core, job->settling_since_ms + job->policy.settle_ms);
}

/* Without this member the job would lose its state, or stay small for good. A health check and a
 * closed link both have time-outs of their own. */
static bool is_worth_waiting_for(const struct allocation *allocation) {
    const struct job *job = allocation->job;
    return allocation->member &&
           (host_is_being_checked(allocation->host) || allocation->host->link == LINK_CLOSED) &&
           (!job_may_grow_later(job) || (allocation->warm > 0 && job->starts_cold));
}

static bool waits_for_a_host(struct core *core, const struct job *job) {
    if (job_units(job, allocation_ready_slots) == job_units(job, expected_slots))
        return false;
    FOR_EACH (struct allocation, allocation, job->allocations) {
        int64_t since_ms = MAX(allocation->asked_ms, allocation->host->health_asked_ms);
        if (allocation->host->link == LINK_CLOSED)
            since_ms = allocation->host->link_changed_ms;
        if (allocation_ready_slots(allocation) < expected_slots(allocation) &&
            (is_worth_waiting_for(allocation) || !core_due(core, since_ms + READY_WAIT_MS)))
            return true;
    }
    return false;
}

static void start_generation(struct core *core, struct job *job) {
    generation_form(core, job);
    job->phase = PHASE_RUNNING;
    job->generation.started_ms = core->now_ms;
    job->starts_cold = false;
    job->started_ms = MIN(job->started_ms, core->now_ms);
    job->settling_since_ms = NEVER;
    job->starved = (struct stopwatch){0};
    job->shortage_is_told = false;
    member_start(core, job->generation.members->pdata[0]);
    if (!generation_may_grow(job))
        core_reallocate(core);
    core_reconsider(core);
}

/* An allocation whose error speaks for all, if no host that the job could use can start it. */
static const struct allocation *unfit_everywhere(struct core *core, const struct job *job) {
    const struct allocation *example = NULL;
    FOR_EACH_HOST (host, core) {
        if (!job_could_use(job, host))
            continue;
        const struct allocation *allocation = allocation_find(job, host);
        if (!allocation || !allocation->unfit.message || allocation->unfit.is_transient)
            return NULL;
        example = example ?: allocation;
    }
    return example;
}

static void wait_for_slots(struct core *core, struct job *job) {
    const struct allocation *unfit =
        job->has_run || job->allocations->len == 0 ? NULL : unfit_everywhere(core, job);
    if (unfit) {
        struct failure failure = blame_spawn(unfit->host->name, &unfit->unfit);
        penalties_apply(core, job, &failure);
        job_conclude(core, job, OUTCOME_FAILED, unfit->unfit.exit_code, "no host can start it: %s",
                     unfit->unfit.message);
        return;
    }
    job->settling_since_ms = NEVER;
    stopwatch_run(&job->starved,
                  job->shortage == SHORTAGE_POOL && core_due(core, core->patient_until_ms),
                  core->now_ms);
    bool has_timed_out =
        core_due(core, stopwatch_reaches(&job->starved, job->policy.elastic_timeout_ms));
    if (job->shortage_is_told && !has_timed_out)
        return;
    g_autofree char *lack = explain_job(core, job);
    if (has_timed_out)
        job_conclude(core, job, OUTCOME_FAILED, 1, "gave up after %s (--elastic-timeout): %s",
                     duration_format(job->policy.elastic_timeout_ms).text, lack);
    else if (job->reset_reason)
        core_tell(core, job, "waiting", "%s; waiting: %s", job->reset_reason, lack);
    else
        core_tell(core, job, "waiting", "waiting: %s", lack);
    job->shortage_is_told = true;
}

void waiting_advance(struct core *core, struct job *job) {
    if (job->shortage != SHORTAGE_NONE) {
        wait_for_slots(core, job);
        return;
    }
    stopwatch_run(&job->starved, false, core->now_ms);
    in_place_choose_start(job);
    /* Hosts tend to come in groups. A reset that had enough all along does not wait for more. */
    bool must_settle = job->generation.number < 0 || job->shortage_is_told;
    if ((must_settle && !job_has_settled(core, job)) ||
        job_units(job, allocation_ready_slots) < job_floor(job) || waits_for_a_host(core, job) ||
        !home_ranks_are_settled(job))
        return;
    start_generation(core, job);
}
