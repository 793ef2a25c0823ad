/* The promises that hold once faults have stopped. Each job that trains steadily is brought to its
 * end, so that those behind it get their turn; in the end nothing may be left of any. */
#include "coordinator/core/explain.h"
#include "tests/sim/world.h"

#define LOOK_MS SECOND_MS
#define STEADY_STEPS 8
/* Longer than a lease, a cooldown, a hang's time-out and a grace, one after another. */
#define PATIENCE_MS (4 * MINUTE_MS)

struct calm {
    struct timer look;
    int64_t progress_ms;
    int jobs_left;
    const struct group *watched[JOBS_MAX];
    int steps_before[JOBS_MAX];
};

static bool fits(const struct workload *workload) {
    return workload_room(workload) >= workload->policy.min;
}

/* It keeps their slots from the jobs behind it until its --elastic-timeout, which may be never. */
static bool keeps_survivors(const struct workload *workload) {
    FOR_EACH (struct allocation, allocation, workload_job(workload)->allocations)
        if (allocation->granted > 0 && allocation->warm > 0)
            return true;
    return false;
}

static bool is_behind_one_that_fits(const struct workload *workload) {
    FOR_EACH (struct workload, other, world.workloads)
        if (!other->is_done && is_ahead(other, workload) && fits(other))
            return true;
    return false;
}

static bool is_alone(const struct workload *workload) {
    FOR_EACH (struct workload, other, world.workloads)
        if (other != workload && !other->is_done)
            return false;
    return true;
}

static bool should_grow(const struct workload *workload) {
    const struct job_policy *policy = &workload->policy;
    const struct job *job = workload_job(workload);
    int units =
        policy->whole_hosts ? (int)job->generation.members->len : job->generation.world_size;
    return policy->grow != GROW_NEVER && job->resets < policy->reset_limit &&
           !*policy->same_labels && is_alone(workload) && units < workload_room(workload);
}

static bool is_steady(struct calm *calm, const struct workload *workload) {
    const struct group *group = group_find(workload, workload_job(workload)->generation.number);
    unsigned i = workload->id - 1;
    if (group && calm->watched[i] != group) {
        calm->watched[i] = group;
        calm->steps_before[i] = group->steps;
    }
    return group && group->steps >= calm->steps_before[i] + STEADY_STEPS;
}

static void cancel(struct workload *workload) {
    TRACE("operator", "cancels job %u", workload->id);
    workload->is_cancelled = true;
    core_cancel(coordinator_core(), workload_job(workload), false);
    coordinator_write_down(workload);
}

static bool is_on_drained_host(const struct workload *workload) {
    FOR_EACH (struct member, member, workload_job(workload)->generation.members)
        if (machine_named(member->host)->drain >= DRAIN_NOW)
            return true;
    return false;
}

static void see_to(struct calm *calm, struct workload *workload) {
    if (workload->is_cancelled || workload->last_step == 0 || !is_steady(calm, workload) ||
        should_grow(workload) || is_on_drained_host(workload))
        return;
    if (chance(25)) {
        cancel(workload);
    } else {
        TRACE("ranks", "of job %u have one step to go", workload->id);
        workload->last_step = 0;
    }
}

/* Returns the name of a host on which something is left, or NULL. */
static const char *find_leftovers(void) {
    FOR_EACH_MACHINE (machine) {
        const struct agent *agent = machine->agent;
        if (machine->processes->len > 0 ||
            (agent && (agent->tenants->len > 0 || g_hash_table_size(agent->taken_gpus) > 0)))
            return machine->name;
        const struct host *host = core_find_host(world.coordinator.core, machine->name);
        if (agent && (!host || host->link != LINK_UP || host->strays->len > 0 || host->is_stuck))
            return machine->name;
        if (host && host->allocations->len > 0)
            return machine->name;
    }
    return NULL;
}

static void complain(const struct workload *workload) {
    const struct job *job = workload_job(workload);
    g_autofree char *detail = explain_job(world.coordinator.core, job);
    violate("job %u %s, long after the last fault; it is %s: %s", job->id,
            should_grow(workload) && job->phase == PHASE_RUNNING ? "does not grow" : "is stuck",
            job_state_name(job), detail);
}

static void on_look(void *self) {
    struct calm *calm = self;
    timer_after(&calm->look, LOOK_MS);
    if (is_before(world.mended_ms) || !coordinator_is_up()) {
        calm->progress_ms = engine.now_ms;
        return;
    }
    int jobs_left = 0;
    struct workload *owed = NULL, *unfit = NULL;
    FOR_EACH (struct workload, workload, world.workloads) {
        if (workload->is_done)
            continue;
        jobs_left++;
        see_to(calm, workload);
        if (!fits(workload) && !workload->is_cancelled && keeps_survivors(workload) &&
            !is_behind_one_that_fits(workload))
            cancel(workload);
        if (fits(workload) || workload->is_cancelled ||
            workload_job(workload)->phase != PHASE_WAITING)
            owed = owed ?: workload;
        else
            unfit = workload;
    }
    if (jobs_left != calm->jobs_left)
        calm->progress_ms = engine.now_ms;
    calm->jobs_left = jobs_left;
    bool is_late = !is_before(calm->progress_ms + PATIENCE_MS);
    if (owed && is_late)
        complain(owed);
    else if (!owed && unfit)
        cancel(unfit);
    else if (!owed && !find_leftovers())
        world.is_over = true;
    else if (is_late)
        violate("every job has ended, but something is left on %s", find_leftovers());
}

void calm_begin(void) {
    struct calm *calm = engine_alloc(sizeof *calm);
    *calm = (struct calm){{on_look, calm}, engine.now_ms};
    TRACE("FAULT", "that was the last");
    timer_after(&calm->look, LOOK_MS);
}
