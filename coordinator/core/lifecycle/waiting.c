#include "coordinator/core/lifecycle/waiting.h"

#include "common/duration.h"
#include "common/each.h"
#include "common/text.h"
#include "coordinator/core/cache/offer.h"
#include "coordinator/core/health/blame.h"
#include "coordinator/core/health/damping.h"
#include "coordinator/core/health/penalties.h"
#include "coordinator/core/health/retries.h"
#include "coordinator/core/lifecycle/doubt.h"
#include "coordinator/core/lifecycle/explain.h"
#include "coordinator/core/lifecycle/in_place.h"
#include "coordinator/core/lifecycle/orders.h"
#include "coordinator/core/model/action.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/event.h"
#include "coordinator/core/model/failure.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"
#include "coordinator/core/model/stopwatch.h"
#include "coordinator/core/progress/goodput.h"
#include "coordinator/core/schedule/fit.h"
#include "coordinator/core/schedule/home_ranks.h"
#include "coordinator/core/schedule/placement.h"
#include "coordinator/core/schedule/size.h"

/* Getting ready takes a spare milliseconds. Waiting that out saves a second reset; a host that
 * takes longer than this joins later. */
#define READY_WAIT_MS SECOND_MS
/* Hosts get a job's files at different speeds, and it is not to start small for that. */
#define CODE_WAIT_MS MINUTE_MS

static int expected_slots(const struct allocation *allocation) {
    return job_counts_warm_only(allocation->job) ? MIN(allocation->granted, allocation->warm)
                                                 : allocation->granted;
}

/* Without this node the job would lose its state, or stay small for good. A health check and a
 * closed link both have time-outs of their own. */
static bool is_worth_waiting_for(const struct allocation *allocation) {
    const struct job *job = allocation->job;
    return allocation->node &&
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
        bool waits_long = allocation->awaits_code && allocation->host->link == LINK_UP &&
                          (!job->has_run || !job_may_grow_later(job));
        int64_t wait_ms = waits_long ? CODE_WAIT_MS : READY_WAIT_MS;
        if (allocation_ready_slots(allocation) < expected_slots(allocation) &&
            (is_worth_waiting_for(allocation) || !core_due(core, since_ms + wait_ms)))
            return true;
    }
    return false;
}

static void start_generation(struct core *core, struct job *job) {
    goodput_close_generation(job, core->now_ms);
    offer_choose(job);
    generation_form(core, job);
    offer_give(job);
    job->phase = PHASE_RUNNING;
    job->generation.started_ms = core->now_ms;
    damping_note_start(core, job);
    job->starts_cold = false;
    job->started_ms = MIN(job->started_ms, core->now_ms);
    job->settling_since_ms = NEVER;
    job->below_minimum = (struct stopwatch){0};
    job->shortage_is_reported = false;
    node_start(core, job->generation.nodes->pdata[0]);
    /* Hosts that it has left hear the journal's position, to show that they are not the latest. */
    FOR_EACH (struct allocation, allocation, job->allocations)
        if (core->settings.term && allocation->has_had_ranks && !allocation->node)
            core_add_action(core, ACTION_ASK_HEARTBEAT, allocation->host, job);
    if (!job_may_grow(job))
        core_reallocate(core);
    core_request_round(core);
}

/* An allocation whose error speaks for all, if no host that the job could use can start it. */
static const struct allocation *spawn_fails_everywhere(struct core *core, const struct job *job) {
    const struct allocation *example = NULL;
    FOR_EACH_HOST (host, core) {
        if (!job_could_use(job, host))
            continue;
        const struct allocation *allocation = allocation_find(job, host);
        if (!allocation || !allocation->spawn_error.message || allocation->spawn_error.is_transient)
            return NULL;
        example = example ?: allocation;
    }
    return example;
}

static void wait_for_slots(struct core *core, struct job *job) {
    const struct allocation *failed =
        job->has_run || job->allocations->len == 0 ? NULL : spawn_fails_everywhere(core, job);
    if (failed) {
        struct failure failure = blame_spawn(failed->host->name, &failed->spawn_error);
        penalties_apply(core, job, &failure);
        job_conclude(core, job, OUTCOME_FAILED, failed->spawn_error.exit_code,
                     "no host can start it: %s", failed->spawn_error.message);
        return;
    }
    job->settling_since_ms = NEVER;
    stopwatch_run(&job->below_minimum,
                  job->shortage == SHORTAGE_POOL && core_due(core, core->timeouts_resume_ms),
                  core->now_ms);
    bool has_timed_out =
        core_due(core, stopwatch_reaches(&job->below_minimum, job->policy.elastic_timeout_ms));
    if (job->shortage_is_reported && !has_timed_out)
        return;
    g_autofree char *lack = explain_job(core, job);
    if (has_timed_out)
        job_fail_at_limit(
            core, job, 1,
            (struct job_limit){JOB_LIMIT_ELASTIC_TIMEOUT, job->policy.elastic_timeout_ms,
                               stopwatch_read(&job->below_minimum, core->now_ms), lack});
    else if (job->reset_reason)
        core_add_event(core, job, EVENT_WAITING, "%s; waiting: %s", job->reset_reason, lack);
    else
        core_add_event(core, job, EVENT_WAITING, "waiting: %s", lack);
    job->shortage_is_reported = true;
}

void waiting_advance(struct core *core, struct job *job) {
    if (job->shortage != SHORTAGE_NONE) {
        wait_for_slots(core, job);
        return;
    }
    stopwatch_run(&job->below_minimum, false, core->now_ms);
    in_place_choose_start(job);
    /* Hosts tend to come in groups. A reset that had enough all along does not wait for more. */
    bool must_settle = job->generation.number < 0 || job->shortage_is_reported;
    if (retries_must_wait(core, job) || (must_settle && !job_has_settled(core, job)) ||
        job_units(job, allocation_ready_slots) < job_min_units(job) ||
        waits_for_a_host(core, job) || offer_awaits_holder(job) || !home_ranks_are_settled(job) ||
        doubt_holds_start(core, job))
        return;
    start_generation(core, job);
}

void generation_announce(struct core *core, struct job *job) {
    struct generation *generation = &job->generation;
    if (generation->is_announced)
        return;
    generation->is_announced = true;
    generation->announced_ms = core->now_ms;
    core_request_round(core);
    g_autofree char *hosts = explain_nodes(generation);
    g_autofree char *domains = explain_domains(job);
    int size = generation->world_size;
    /* Where steps can be seen, the reset lasts until the next. */
    bool is_over = !job->goodput.fault_ms;
    if (job->reset_reason && is_over)
        job->last_reset_ms = generation->reset_ms = MAX(core->now_ms - job->reset_began_ms, 1);
    if (job->reset_reason)
        core_add_event(core, job, EVENT_RESET, "reset %d: %s; %d -> %d rank%s%s%s, on %s%s",
                       generation->number, job->reset_reason, job->previous_size, size,
                       plural(size), is_over ? " in " : "",
                       is_over ? duration_format(generation->reset_ms).text : "", hosts, domains);
    else
        core_add_event(core, job, EVENT_STARTED, "started %d rank%s on %s%s", size, plural(size),
                       hosts, domains);
    g_clear_pointer(&job->reset_reason, g_free);
}
