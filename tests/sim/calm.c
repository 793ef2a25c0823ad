/* The promises that hold once faults have stopped. Each job that trains steadily is brought to its
 * end, so that those behind it get their turn; in the end nothing may be left of any. */
#include "tests/sim/seams/seams.h"

#define LOOK_MS SECOND_MS
#define STEADY_STEPS 8
/* Longer than a lease, a cooldown, a hang's time-out and a grace, one after another. */
#define PATIENCE_MS (4 * MINUTE_MS)

struct calm {
    struct alarm look;
    int64_t progress_ms;
    int jobs_left;
    int64_t extra_ms; /* The most so far, since a job forgets a wait once it is over. */
};

/* The coordinator has it, and its end has not been read. */
static bool is_open(const struct workload *workload) {
    return !workload->is_done && workload_job(workload);
}

static bool fits(const struct workload *workload) {
    return workload_room(workload) >= workload->spec.min;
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
        if (is_open(other) && is_ahead(workload_job(other), workload_job(workload)) && fits(other))
            return true;
    return false;
}

static bool is_alone(const struct workload *workload) {
    FOR_EACH (struct workload, other, world.workloads)
        if (other != workload && is_open(other))
            return false;
    return true;
}

static bool should_grow(const struct workload *workload) {
    const Wire__JobSpec *spec = &workload->spec;
    const struct job *job = workload_job(workload);
    int units = spec->whole_hosts ? (int)job->generation.nodes->len : job->generation.world_size;
    return !spec->never_grows && job->resets < spec->reset_limit && !spec->n_same_labels &&
           is_alone(workload) && units < workload_room(workload);
}

static bool is_steady(struct workload *workload) {
    const struct group *group = group_find(workload, workload_job(workload)->generation.number);
    if (group && workload->watched != group) {
        workload->watched = group;
        workload->steps_before_watch = group->steps;
    }
    return group && group->steps >= workload->steps_before_watch + STEADY_STEPS;
}

static bool is_on_drained_host(const struct workload *workload) {
    FOR_EACH (struct node, node, workload_job(workload)->generation.nodes)
        if (machine_named(node->host)->drain == DRAINED)
            return true;
    return false;
}

static void bring_to_end(struct workload *workload) {
    if (workload->is_cancelled || workload->last_step == 0 || !is_steady(workload) ||
        should_grow(workload) || is_on_drained_host(workload))
        return;
    if (chance(25)) {
        operator_cancel(workload, false);
    } else {
        TRACE("ranks", "of workload %u have one step to go", workload->number);
        workload->last_step = 0;
    }
}

static bool has_leftovers(const struct machine *machine) {
    const struct host *host = core_find_host(world.head.core, machine->name);
    g_autofree char *jobs_folder = g_strconcat(machine->state_dir, "/running", NULL);
    if (machine->trainers->len > 0 || machine->stores > 0 || machine->has_command ||
        (host && host->allocations->len > 0))
        return true;
    if (machine->is_node)
        return machine->agent || !machine->is_retired;
    return machine->agent && (!host || host->link != LINK_UP || host->evictions->len > 0 ||
                              host->is_stuck || files_exist_below(jobs_folder));
}

/* Returns the name of a host on which something is left, or NULL. */
static const char *find_leftovers(void) {
    FOR_EACH_MACHINE (machine)
        if (has_leftovers(machine))
            return machine->name;
    return NULL;
}

static void complain(const struct workload *workload) {
    const struct job *job = workload_job(workload);
    if (!job) {
        violate("workload %u is not taken, long after the last fault", workload->number);
        return;
    }
    g_autofree char *detail = explain_job(world.head.core, job);
    violate("job %u %s, long after the last fault; it is %s: %s", job->id,
            should_grow(workload) && job->phase == PHASE_RUNNING ? "does not grow" : "is stuck",
            job_state_name(job), detail);
}

/* Returns whether it is owed progress. If not, it cannot run, and is to be cancelled. */
static bool see_to(struct workload *workload) {
    if (workload->has_command)
        return true;
    bring_to_end(workload);
    if (!fits(workload) && !workload->is_cancelled && keeps_survivors(workload) &&
        !is_behind_one_that_fits(workload))
        operator_cancel(workload, false);
    return fits(workload) || workload->is_cancelled ||
           workload_job(workload)->phase != PHASE_WAITING;
}

/* What its past adds to the time that a job may take to get going at its full size. */
static int64_t extra_patience(const struct workload *workload) {
    const struct job *job = workload_job(workload);
    if (!job)
        return 0;
    return job->policy.backoff_max_ms + job->damping.hold_ms +
           MIN(2 * job->failed_after_ms * job->failed_size, HOUR_MS);
}

static void on_look(void *self) {
    struct calm *calm = self;
    alarm_after(&calm->look, LOOK_MS);
    if (is_before(world.mended_ms) || !head_is_up()) {
        calm->progress_ms = engine.now_ms;
        return;
    }
    int jobs_left = 0;
    struct workload *owed = NULL, *unfit = NULL;
    FOR_EACH (struct workload, workload, world.workloads) {
        if (!workload->has_command && !(is_open(workload) && workload->is_acknowledged))
            continue;
        jobs_left++;
        calm->extra_ms = MAX(calm->extra_ms, extra_patience(workload));
        if (see_to(workload))
            owed = owed ?: workload;
        else
            unfit = workload;
    }
    if (jobs_left != calm->jobs_left)
        calm->progress_ms = engine.now_ms;
    calm->jobs_left = jobs_left;
    bool is_late = !is_before(calm->progress_ms + PATIENCE_MS + calm->extra_ms);
    if (owed && is_late)
        complain(owed);
    else if (!owed && unfit)
        operator_cancel(unfit, false);
    else if (!owed && !find_leftovers() && world.head.core->active->len == 0 &&
             world.head.core->link_tests->len == 0)
        world.is_over = true;
    else if (is_late)
        violate("every job has ended, but something is left on %s",
                find_leftovers() ?: "the coordinator");
}

void calm_begin(void) {
    struct calm *calm = engine_alloc(sizeof *calm);
    *calm = (struct calm){{on_look, calm}, engine.now_ms};
    TRACE("FAULT", "that was the last");
    alarm_after(&calm->look, LOOK_MS);
}
