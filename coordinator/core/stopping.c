/* Stop first, blame after: ends a generation's ranks, then judges how it ended. */
#include <signal.h>

#include "common/text.h"
#include "coordinator/core/blame.h"
#include "coordinator/core/internal.h"

/* Freeing a large process takes seconds. One that needs longer is stuck in a driver. */
#define KILL_WAIT_MS (10 * SECOND_MS)
/* This far into that wait, an agent is asked to show that it has had the order. */
#define CONFIRM_AFTER_MS SECOND_MS

bool member_is_silent(const struct member *member) {
    return member->state != MEMBER_STOPPED && member->allocation->host->link == LINK_LOST;
}

void member_stop(struct core *core, struct member *member) {
    struct job *job = member->allocation->job;
    const struct generation *generation = &job->generation;
    struct action *action = core_act(core, ACTION_STOP, member->allocation->host, job);
    action->grace_ms = member->loss ? 0 : MAX(generation->kill_ms - core->now_ms, 0);
    action->signo =
        generation->stop_is_planned && !job->outcome ? job->policy.notice_signal : SIGTERM;
    action->keeps_store = job->phase == PHASE_STOPPING && generation->stop_is_planned;
    action->text = g_strdup(generation->stop_reason);
    action->hung_rank = member->hang ? member->hung_rank : -1;
    int64_t left_ms = host_deadline(member->allocation->host) - core->now_ms;
    action->in_place = job->is_in_place && !job->outcome && !member->loss && left_ms > 0 &&
                       !generation->is_wrong_size;
    action->rejoin_ms = MIN(MAX(job->policy.grace_ms, FAILURE_GRACE_MS), left_ms);
}

/* Rank 0's host is told even if its own ranks are gone, because it still serves the store. */
static void tell_members(struct core *core, struct job *job) {
    FOR_EACH (struct member, member, job->generation.members)
        if (member->state == MEMBER_RUNNING ||
            (member->node_rank == 0 && member->is_survivor && member->allocation))
            member_stop(core, member);
}

int64_t generation_deadline(const struct generation *generation) {
    int64_t deadline_ms = NEVER;
    FOR_EACH (struct member, member, generation->members)
        if (member->state == MEMBER_RUNNING)
            deadline_ms = MIN(deadline_ms, host_deadline(member->allocation->host));
    return deadline_ms;
}

/* For the ranks that are told to stop. The verdict comes when they have. */
static char *suspicion(const struct job *job) {
    struct failure failure = blame_generation(&job->generation, job->policy.fatal_exit_code);
    char *summary = g_strdup(failure.summary ?: "a rank or a host failed");
    failure_clear(&failure);
    return summary;
}

void stop_begin(struct core *core, struct job *job, bool is_planned, const char *reason) {
    struct generation *generation = &job->generation;
    if (job->has_run)
        generation_announce(core, job);
    int64_t grace_ms =
        is_planned ? job->policy.grace_ms : MIN(job->policy.grace_ms, FAILURE_GRACE_MS);
    job->phase = PHASE_STOPPING;
    generation->stop_began_ms = MIN(core->now_ms, generation->first_error_ms);
    generation->kill_ms =
        MAX(core->now_ms, MIN(core->now_ms + grace_ms, generation_deadline(generation)));
    generation->stop_is_planned = is_planned;
    FOR_EACH (struct member, member, generation->members) {
        if (member_is_silent(member) && !member->loss)
            member->loss = g_strdup(member->allocation->host->loss);
        if (member->state == MEMBER_PLACED)
            member->state = MEMBER_STOPPED;
    }
    generation->stop_reason = g_strdup(reason) ?: suspicion(job);
    tell_members(core, job);
    /* Whether the allocator must look again can wait until the ranks have gone. */
    core_reconsider(core);
}

void stop_hasten(struct core *core, struct job *job, int64_t kill_ms) {
    kill_ms = MAX(kill_ms, core->now_ms);
    if (kill_ms >= job->generation.kill_ms)
        return;
    job->generation.kill_ms = kill_ms;
    tell_members(core, job);
}

static void abandon_stuck_member(struct core *core, struct member *member) {
    struct host *host = member->allocation->host;
    core_tell(core, member->allocation->job, "host_unhealthy",
              "host %s is unhealthy: a process has outlived SIGKILL by %s", host->name,
              duration_format(KILL_WAIT_MS).text);
    member->state = MEMBER_STOPPED;
    host->is_stuck = true;
    host_evict(core, host, member->allocation->job->key);
    allocation_disengage(member->allocation);
}

/* The wait counts only once the agent has answered a survey that was sent behind the order to kill.
 * One that was frozen or out of reach may not have had the order, and its ranks may be training. */
static bool is_stuck(struct core *core, struct member *member) {
    struct job *job = member->allocation->job;
    if (!core_due(core, job->generation.kill_ms + CONFIRM_AFTER_MS))
        return false;
    if (!member->kill_serial) {
        member->kill_serial = ++core->serial;
        member->kill_confirmed_ms = NEVER;
        member_stop(core, member);
        core_act(core, ACTION_SURVEY, member->allocation->host, job)->serial = member->kill_serial;
    }
    if (member->survey_serial != member->kill_serial)
        return false;
    /* Waking often is how a stall of our own gets noticed, with the agent's news unread. */
    core_due(core, core->now_ms + SECOND_MS);
    member->kill_confirmed_ms = MIN(member->kill_confirmed_ms, core->now_ms);
    int64_t due_ms =
        MAX(member->kill_confirmed_ms - CONFIRM_AFTER_MS, member->rejoining_ms) + KILL_WAIT_MS;
    return host_is_in_touch(core, member->allocation->host) &&
           core_due(core, MAX(due_ms, core->patient_until_ms));
}

/* One member known to have stopped is enough: without it, no collective can complete. */
static bool has_stopped(struct core *core, struct job *job) {
    struct generation *generation = &job->generation;
    bool is_fenced = false, is_awaited = false;
    FOR_EACH (struct member, member, generation->members) {
        if (member_is_silent(member))
            continue;
        if (member->state != MEMBER_STOPPED && is_stuck(core, member))
            abandon_stuck_member(core, member);
        is_awaited |= member->state != MEMBER_STOPPED;
        is_fenced = true;
    }
    if (is_awaited)
        return false;
    generation->is_cut_off = !is_fenced;
    return is_fenced || job->outcome || core_due(core, generation_lease_end(core, generation));
}

static void write_off_silent_members(struct generation *generation) {
    FOR_EACH (struct member, member, generation->members) {
        if (!member_is_silent(member))
            continue;
        /* A host that said it was going may vanish before its ranks have stopped. */
        if (!member->loss && !member->allocation->host->departure)
            member->loss = g_strdup(member->allocation->host->loss);
        member->state = MEMBER_STOPPED;
        member->is_survivor = false;
    }
}

static bool all_ranks_finished(const struct generation *generation) {
    FOR_EACH (struct member, member, generation->members)
        if (member->summary.finished < member->size)
            return false;
    return true;
}

/* An agent that is out of reach stops its own ranks when its host must go, and says why later. */
static void credit_departure(struct generation *generation) {
    const struct member *leaver = NULL;
    FOR_EACH (struct member, member, generation->members) {
        if (member_evidence(member) > EVIDENCE_VICTIM)
            return;
        if (member->allocation && member->allocation->host->departure)
            leaver = member;
    }
    if (!leaver || generation->stop_is_planned)
        return;
    generation->stop_is_planned = true;
    g_free(generation->stop_reason);
    generation->stop_reason =
        g_strdup_printf("host %s %s", leaver->host, leaver->allocation->host->departure);
}

static bool has_survivor(const struct generation *generation) {
    FOR_EACH (struct member, member, generation->members) {
        const struct allocation *allocation = member->allocation;
        if (!allocation || !member->is_survivor || allocation->cooldown_until_ms ||
            !allocation->host->is_listed)
            continue;
        for (int i = 0; i < member->size; i++)
            if (member->ranks[i].is_alive)
                return true;
    }
    return false;
}

static void judge(struct core *core, struct job *job) {
    struct generation *generation = &job->generation;
    if (all_ranks_finished(generation)) {
        job_succeed(core, job);
        return;
    }
    credit_departure(generation);
    struct failure failure = blame_generation(generation, job->policy.fatal_exit_code);
    bool is_for_another = failure.kind == FAILURE_NONE && generation->stop_is_free;
    bool is_free = is_for_another || failure.kind == FAILURE_SPAWN;
    if (is_for_another)
        job->is_owed_growth = generation->yields_to != 0;
    if (failure.summary)
        text_replace(&generation->stop_reason, failure.summary);
    if (job->has_run) {
        job->reset_began_ms = generation->stop_began_ms;
        job->previous_size = generation->world_size;
        text_replace(&job->reset_reason, generation->stop_reason);
    }
    int exit_code = failure_exit_code(&failure);
    if (failure.kind != FAILURE_NONE)
        penalties_apply(core, job, &failure);
    if (is_free || job->outcome)
        return;
    if (job->policy.needs_survivor && !has_survivor(generation))
        job_conclude(core, job, OUTCOME_FAILED, exit_code, "%s; no rank is left to go on from",
                     generation->stop_reason);
    else if (job->resets >= job->policy.reset_limit)
        job_conclude(core, job, OUTCOME_FAILED, exit_code,
                     "%s; --reset-limit %d allows no more resets", generation->stop_reason,
                     job->policy.reset_limit);
    else
        job->resets++;
}

void stop_advance(struct core *core, struct job *job) {
    struct generation *generation = &job->generation;
    stop_hasten(core, job, generation_deadline(generation));
    if (!has_stopped(core, job))
        return;
    write_off_silent_members(generation);
    generation->is_cut_off = false;
    job->phase = PHASE_WAITING;
    job->settling_since_ms = NEVER;
    if (generation->stop_is_planned)
        tell_members(core, job);
    if (!job->outcome)
        judge(core, job);
    core_reallocate(core);
}
