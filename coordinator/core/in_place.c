/* What is different about a job whose ranks use muster_join: survivors go on without waiting for
 * new processes, those are started ahead of their places, and planned resets are invitations. */
#include "common/text.h"
#include "coordinator/core/internal.h"

/* Newcomers wait for the survivors' first step, so as not to slow it, but no longer than this. */
#define RESUME_WAIT_MS (2 * SECOND_MS)

bool job_may_grow_later(const struct job *job) {
    return job->policy.grow != GROW_NEVER && job->resets < job->policy.reset_limit;
}

bool job_counts_warm_only(const struct job *job) {
    return job->is_in_place && !job->starts_cold;
}

/* Going on short is only worth it if the missing ranks may join later. */
void in_place_choose_start(struct job *job) {
    job->starts_cold = false;
    job->starts_cold =
        !job_may_grow_later(job) || job_units(job, allocation_ready_slots) < job_floor(job);
}

bool in_place_may_warm(struct core *core, const struct job *job) {
    const struct generation *generation = &job->generation;
    if (!job->is_in_place || job->phase != PHASE_RUNNING || !home_ranks_are_settled(job))
        return false;
    FOR_EACH (struct member, member, generation->members)
        for (int i = 0; i < member->size; i++)
            if (!member->ranks[i].has_resumed)
                return core_due(core, generation->started_ms + RESUME_WAIT_MS);
    return true;
}

void member_invite(struct core *core, struct member *member) {
    const struct job *job = member->allocation->job;
    const struct generation *generation = &job->generation;
    struct action *action = core_act(core, ACTION_INVITE, member->allocation->host, job);
    action->text = g_strdup(generation->invitation);
    action->grace_ms = generation->invitation_ends_ms < NEVER
                           ? MAX(generation->invitation_ends_ms - core->now_ms, 0)
                           : NEVER;
}

bool in_place_invite(struct core *core, struct job *job, const char *reason, bool can_wait) {
    struct generation *generation = &job->generation;
    int64_t ends_ms =
        can_wait ? NEVER
                 : MIN(core->now_ms + job->policy.grace_ms, generation_deadline(generation));
    if (!generation->invitation || ends_ms < generation->invitation_ends_ms) {
        text_replace(&generation->invitation, reason);
        generation->invitation_ends_ms = ends_ms;
        FOR_EACH (struct member, member, generation->members)
            if (member->state == MEMBER_RUNNING)
                member_invite(core, member);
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
    FOR_EACH (struct member, member, generation->members) {
        const struct allocation *allocation = member->allocation;
        if (!allocation || allocation->warm == 0 || allocation->host->link != LINK_UP ||
            !member_has_living_rank(member))
            continue;
        has_some = true;
        if (is_first)
            member_stop(core, member);
    }
    return !has_some || core_due(core, generation->kill_ms);
}
