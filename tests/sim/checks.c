/* The promises that hold at every step. */
#include "coordinator/core/internal.h"
#include "tests/sim/world.h"

#define STUCK_MS (10 * SECOND_MS)

static void check_machine(const struct machine *machine) {
    unsigned gpus = 0;
    int cpus = 0;
    const struct workload *sole_user = NULL, *user = NULL;
    bool is_shared = false;
    FOR_EACH (struct process, process, machine->processes) {
        REQUIRE(!(gpus & process->gpus), "%s shares a GPU with another process", process->name);
        gpus |= process->gpus;
        if (!process->resident || process->resident->local_rank < 0)
            continue;
        cpus += process->workload->policy.cpus_per_rank;
        is_shared |= user && user != process->workload;
        user = process->workload;
        sole_user = user->policy.whole_hosts ? user : sole_user;
    }
    REQUIRE(cpus <= machine->cpus, "ranks take %d CPUs on %s, which has %d", cpus, machine->name,
            machine->cpus);
    REQUIRE(!sole_user || !is_shared, "job %u shares its whole host, %s", sole_user->id,
            machine->name);
}

/* This is stricter than "not both": the old one is unable before the new one is even started. */
static void check_fencing(const struct workload *workload) {
    for (guint i = 0; i + 1 < workload->groups->len; i++) {
        const struct group *group = workload->groups->pdata[i];
        REQUIRE(group->is_vouched_for || !group_can_step(group),
                "generation %d of job %u can complete a collective, though a later one has started",
                group->generation, workload->id);
    }
}

void check_world(void) {
    FOR_EACH_MACHINE (machine)
        check_machine(machine);
    FOR_EACH (struct workload, workload, world.workloads)
        check_fencing(workload);
}

static void check_grants(const struct host *host) {
    int cpus = 0;
    unsigned gpus = 0;
    FOR_EACH (struct allocation, allocation, host->allocations) {
        cpus += allocation->granted * allocation->job->policy.cpus_per_rank;
        for (guint i = 0; i < allocation->gpus->len; i++) {
            unsigned gpu = 1U << g_array_index(allocation->gpus, guint, i);
            REQUIRE(!(gpus & gpu), "a GPU of %s is granted twice", host->name);
            gpus |= gpu;
        }
    }
    REQUIRE(cpus <= host->cpus, "%d CPUs of %s are granted, of %d", cpus, host->name, host->cpus);
}

static void note_cooldowns(struct workload *workload, const struct job *job) {
    FOR_EACH (struct allocation, allocation, job->allocations) {
        int64_t *until_ms =
            &workload->banned_until_ms[machine_index(machine_named(allocation->host->key))];
        if (allocation->cooldown_until_ms <= *until_ms)
            continue;
        int64_t length_ms = allocation->cooldown_until_ms - engine.now_ms;
        REQUIRE(length_ms >= workload->policy.cooldown_min_ms &&
                    length_ms <= workload->policy.cooldown_max_ms,
                "job %u has a cooldown outside its bounds", job->id);
        REQUIRE(workload->policy.blacklist_after > 0 &&
                    allocation->blames >= workload->policy.blacklist_after,
                "job %u blacklists %s too soon", job->id, allocation->host->name);
        *until_ms = allocation->cooldown_until_ms;
    }
}

static int64_t time_limit_end(const struct workload *workload) {
    const struct group *first = group_find(workload, 0);
    return first && workload->policy.time_limit_ms
               ? first->started_ms + workload->policy.time_limit_ms
               : NEVER;
}

/* Whose ranks may have finished while the coordinator was away. */
static bool awaits_a_host(const struct job *job) {
    FOR_EACH (struct member, member, job->generation.members)
        if (member->state == MEMBER_RUNNING && member->allocation->host->link == LINK_CLOSED)
            return true;
    return false;
}

bool is_ahead(const struct workload *first, const struct workload *second) {
    return first->policy.priority != second->policy.priority
               ? first->policy.priority > second->policy.priority
               : first->id < second->id;
}

static const struct workload *queued_ahead(const struct workload *workload,
                                           const struct host *host) {
    FOR_EACH (struct workload, other, world.workloads) {
        const struct job *job = workload_job(other);
        if (job->shortage == SHORTAGE_QUEUED && !job->outcome && other->groups->len == 0 &&
            !*other->policy.same_labels && !allocation_find(job, host) &&
            job_could_use(job, host) && is_ahead(other, workload))
            return other;
    }
    return NULL;
}

/* A job that is short keeps its survivors, but not where a queued job ahead of it could run. */
static void check_survivors(const struct workload *workload, const struct job *job) {
    const struct core *core = world.coordinator.core;
    /* New jobs are all called queued until the hosts have dialled again, or been given up. */
    bool is_regrouping = core->closed.length > 0 && is_before(core->patient_until_ms + SECOND_MS);
    if (!job->shortage || job->outcome || is_regrouping)
        return;
    FOR_EACH (struct allocation, allocation, job->allocations) {
        const struct workload *queued =
            allocation->granted ? queued_ahead(workload, allocation->host) : NULL;
        REQUIRE(!queued, "job %u is short, yet keeps slots on %s from job %u", job->id,
                allocation->host->name, queued->id);
    }
}

void check_driver(const struct machine *machine, const struct host *host, int64_t stamp_ms) {
    if (!is_before(machine->stuck_until_ms))
        return;
    FOR_EACH (struct process, process, machine->processes) {
        int64_t known_ms = MAX(process->killed_ms + STUCK_MS, machine->agent_actor.frozen_until_ms);
        if (!process->gpus || !process->resident || stamp_ms <= known_ms + 10)
            continue;
        tally("stuck outside a generation");
        REQUIRE(!host_takes_work(host), "%s takes work, though %s is stuck on a GPU", host->name,
                process->name);
    }
}

void check_core(void) {
    FOR_EACH_HOST (host, world.coordinator.core)
        check_grants(host);
    FOR_EACH (struct workload, workload, world.workloads) {
        const struct job *job = workload_job(workload);
        if (!job) {
            violate("job %u was acknowledged, and is lost", workload->id);
            continue;
        }
        note_cooldowns(workload, job);
        check_survivors(workload, job);
        REQUIRE(job->outcome || is_before(time_limit_end(workload)) || awaits_a_host(job),
                "job %u goes on beyond --time-limit", job->id);
        REQUIRE(job->policy.min == workload->policy.min && job->policy.max == workload->policy.max,
                "job %u has lost its size", job->id);
        REQUIRE(job->outcome || job->failures <= workload->policy.max_failures,
                "job %u goes on beyond --max-failures", job->id);
        REQUIRE(job->failures >= 0 &&
                    (job->failures <= workload->faults || job->submitted_ms < world.upset_until_ms),
                "job %u is charged with more failures than it had faults: %s", job->id,
                job->last_failure.summary);
    }
}

static void check_member(const struct workload *workload, const struct member *member,
                         const struct machine *leader) {
    const struct job_policy *policy = &workload->policy;
    const struct machine *machine = machine_named(member->host);
    REQUIRE(!is_before(workload->banned_until_ms[machine_index(machine)]),
            "job %u starts on %s during its cooldown", workload->id, machine->name);
    REQUIRE(!*policy->required_labels || g_str_equal(*policy->required_labels, *machine->labels),
            "job %u starts on %s against --require", workload->id, machine->name);
    REQUIRE(!*policy->same_labels || g_str_equal(*leader->labels, *machine->labels),
            "job %u starts on %s against --same", workload->id, machine->name);
    const struct host *host = member->allocation->host;
    REQUIRE(host->is_listed && member->size <= host->slot_cap && machine->drain < DRAIN_NOW &&
                !host->departure && !host->health_fault,
            "job %u starts on %s, which should have no such work", workload->id, machine->name);
}

static void check_queue(const struct workload *workload, const struct host *host) {
    const struct workload *queued = queued_ahead(workload, host);
    REQUIRE(!queued, "job %u starts on %s ahead of job %u, which waits for it", workload->id,
            host->name, queued->id);
}

static struct group *check_generation(struct workload *workload, const struct job *job) {
    const struct job_policy *policy = &workload->policy;
    const struct generation *generation = &job->generation;
    struct group *group = group_new(workload, generation->number, generation->world_size);
    int ranks = 0;
    FOR_EACH (struct member, member, generation->members) {
        REQUIRE(member->first_rank == ranks && member->size > 0, "job %u has a gap at rank %d",
                job->id, ranks);
        for (int i = 0; i < member->size && ranks < RANKS_MAX; i++)
            group->machines[ranks++] = machine_named(member->host);
        check_member(workload, member, group->machines[0]);
        if (generation->number == 0)
            check_queue(workload, member->allocation->host);
    }
    int units = policy->whole_hosts ? (int)generation->members->len : ranks;
    REQUIRE(ranks == generation->world_size, "job %u has a gap at its end", job->id);
    REQUIRE(units >= policy->min && units <= policy->max && units % policy->multiple_of == 0,
            "job %u starts at size %d, which its policy rules out", job->id, units);
    REQUIRE(generation->number - workload->free_resets <= policy->reset_limit,
            "job %u is reset beyond --reset-limit", job->id);
    REQUIRE(!workload->is_cancelled, "job %u starts after it was cancelled", job->id);
    return group;
}

void check_start(struct machine *machine, const struct action *start) {
    struct workload *workload = workload_of(start->job);
    const struct placement *placement = &start->placement;
    struct group *group = group_find(workload, start->generation)
                              ?: check_generation(workload, workload_job(workload));
    bool fits = placement->world_size == group->size;
    for (int rank = 0; rank < group->size; rank++)
        fits &= (group->machines[rank] == machine) ==
                (rank >= placement->first_rank && rank < placement->first_rank + start->slots);
    REQUIRE(fits, "%s is given ranks that do not fit generation %d of job %u", machine->name,
            start->generation, workload->id);
    REQUIRE(g_str_equal(placement->store_address, group->machines[0]->address) &&
                placement->store_port == (placement->first_rank ? group->store_port : 0),
            "%s is sent to the wrong store for job %u", machine->name, workload->id);
}

static bool has_met_trouble(const struct group *group) {
    const struct workload *workload = group->workload;
    /* News of a fault just before the start may come after it. */
    int64_t since_ms = group->started_ms - 10 * SECOND_MS;
    bool has_met = MAX(workload->struck_ms, workload->troubled_until_ms) >= since_ms;
    for (int rank = 0; rank < group->size; rank++)
        has_met |= group->machines[rank]->troubled_until_ms >= since_ms;
    return has_met;
}

/* In particular, a coordinator that has only been away adopts the ranks that it finds. */
void check_stop(const struct action *stop) {
    struct workload *workload = workload_of(stop->job);
    struct group *group = group_find(workload, stop->generation);
    const struct job *job = workload_job(workload);
    if (group->is_stopped)
        return;
    group->is_stopped = true;
    /* Until the coordinator has heard of a first join, it can only take the ranks for cold ones. */
    bool has_just_woken = engine.now_ms <= world.coordinator.actor.frozen_until_ms + 1;
    if (!job->is_in_place && (group->steps <= 1 || has_just_woken))
        workload->troubled_until_ms = MAX(workload->troubled_until_ms, engine.now_ms);
    if (group->coordinator_life != world.coordinator.life && job->outcome == OUTCOME_SUCCEEDED)
        tally("adopted");
    int granted = 0;
    FOR_EACH (struct allocation, allocation, job->allocations)
        granted += allocation->granted;
    if (job->generation.yields_to) {
        const struct workload *queued = workload_of(job->generation.yields_to);
        tally("yielded");
        REQUIRE(workload->policy.is_preemptible &&
                    workload->policy.priority <= queued->policy.priority,
                "job %u has to yield to job %u", job->id, queued->id);
    } else {
        bool grows = granted > group->size && workload->policy.grow != GROW_NEVER;
        REQUIRE(job->outcome || grows || has_met_trouble(group),
                "generation %d of job %u is ended without cause: %s", group->generation, job->id,
                stop->text);
    }
}

static bool had_place(const struct group *group, const struct process *process) {
    for (int rank = 0; rank < group->size; rank++)
        if (group->ranks[rank] == process)
            return true;
    return false;
}

static void check_home_ranks(const struct group *group) {
    for (int rank = 1; rank < group->size; rank++) {
        for (int lower = 0; lower < rank; lower++)
            REQUIRE(group->ranks[lower]->home_rank != group->ranks[rank]->home_rank,
                    "ranks %d and %d of job %u both began as rank %d", lower, rank,
                    group->workload->id, group->ranks[rank]->home_rank);
    }
}

/* A survivor is one that had a place in the last generation, so that one must have got going. And
 * it may die before it takes the place that it is given. */
void check_first_step(const struct group *group) {
    if (group->workload->keeps_home_ranks) {
        check_home_ranks(group);
        return;
    }
    const struct group *last = group_find(group->workload, group->generation - 1);
    if (!last || !last->is_connected || group->machines[0]->struck_ms >= last->started_ms ||
        group->machines[0]->troubled_until_ms > group->started_ms)
        return;
    for (int rank = 1; rank < group->size; rank++)
        REQUIRE(group->ranks[0]->has_stepped || !had_place(last, group->ranks[rank]),
                "rank 0 of job %u is new in generation %d, though rank %d is a survivor",
                group->workload->id, group->generation, rank);
}

void check_outcome(struct workload *workload) {
    const struct job *job = workload_job(workload);
    workload->is_done = true;
    REQUIRE(!workload->outcome || workload->outcome == job->outcome, "job %u has ended twice over",
            job->id);
    workload->outcome = job->outcome;
    if (strstr(job->outcome_detail, "--time-limit")) {
        tally("timed out");
        REQUIRE(!is_before(time_limit_end(workload)), "job %u has timed out early", job->id);
    }
    REQUIRE(job->outcome != OUTCOME_CANCELLED || workload->is_cancelled,
            "job %u was cancelled by nobody", job->id);
    if (job->outcome != OUTCOME_SUCCEEDED)
        return;
    const struct group *group = group_find(workload, job->generation.number);
    for (int rank = 0; rank < group->size; rank++)
        REQUIRE(group->ranks[rank] && group->ranks[rank]->has_finished,
                "job %u has succeeded, but rank %d did not finish", job->id, rank);
}

/* A job that is short of slots gives up the rest, if it cannot use them or others could. */
static bool may_give_up_slots(const struct workload *workload) {
    return workload->policy.multiple_of > 1 || *workload->policy.same_labels ||
           world.workloads->len > 1;
}

static bool is_finishing(const struct workload *workload) {
    const struct group *group = workload->groups->pdata[workload->groups->len - 1];
    for (int rank = 0; rank < group->size; rank++)
        if (group->ranks[rank] && group->ranks[rank]->has_finished)
            return true;
    return false;
}

/* The job has trained on without it, or is about to with other survivors. */
static bool is_left_behind(const struct process *process) {
    const struct workload *workload = process->workload;
    const struct group *last = workload->groups->pdata[workload->groups->len - 1];
    bool has_survivor = false, has_its_host = false;
    for (int rank = 0; rank < last->size; rank++) {
        has_survivor |= last->ranks[rank] && last->ranks[rank]->has_stepped;
        has_its_host |= last->machines[rank] == process->machine;
    }
    return process->stepped_ms < workload->stepped_ms || (has_survivor && !has_its_host);
}

/* Like any newcomer it may then be given up if its host cannot fork, or by a coordinator that has
 * lost track of it. */
static bool is_expendable(const struct process *process) {
    return is_left_behind(process) && process->stepped_ms < MAX(process->machine->forkless_until_ms,
                                                                world.coordinator.away_until_ms);
}

void check_ending(const struct process *process, const char *how) {
    const struct workload *workload = process->workload;
    const struct job *job = workload_job(workload);
    if (!workload->is_in_place || !process->has_stepped || process->state >= PROCESS_EXITING ||
        process->has_cause || process->ending.is_set || !job || job->outcome ||
        is_finishing(workload) || is_expendable(process))
        return;
    /* A crash can lose this outcome after the stop has gone out. It is then reached again. */
    if (!is_before(time_limit_end(workload)))
        return;
    if (process->spawned_ms <=
            MAX(process->machine->troubled_until_ms, workload->troubled_until_ms) ||
        process->spawned_ms <= workload->banned_until_ms[machine_index(process->machine)])
        return;
    REQUIRE(may_give_up_slots(workload) && process->state == PROCESS_JOINING,
            "%s holds the state of job %u, and is %s without cause", process->name, workload->id,
            how);
}
