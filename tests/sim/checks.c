/* The promises about processes, and about each round of the coordinator's decisions. */
#include "coordinator/core/health/blame.h"
#include "coordinator/core/progress/goodput.h"
#include "coordinator/core/schedule/fit.h"
#include "coordinator/core/schedule/size.h"
#include "tests/sim/seams/seams.h"

void check_machine(const struct machine *machine) {
    unsigned gpus = 0;
    int cpus = 0;
    const struct workload *sole_user = NULL, *user = NULL;
    bool is_shared = false;
    FOR_EACH (struct trainer, trainer, machine->trainers) {
        REQUIRE(!(gpus & trainer->gpus), "%s shares a GPU with another process", trainer->name);
        gpus |= trainer->gpus;
        if (!trainer->holds_slot)
            continue;
        cpus += trainer->workload->spec.cpus_per_rank;
        is_shared |= user && user != trainer->workload;
        user = trainer->workload;
        sole_user = user->spec.whole_hosts ? user : sole_user;
    }
    REQUIRE(cpus <= machine->cpus, "ranks take %d CPUs on %s, which has %d", cpus, machine->name,
            machine->cpus);
    REQUIRE(!sole_user || !is_shared, "workload %u shares its whole host, %s", sole_user->number,
            machine->name);
}

/* This is stricter than "not both": the old one is unable before the new one is even decided on. */
void check_fencing(const struct workload *workload) {
    for (guint i = 0; i + 1 < workload->groups->len; i++) {
        const struct group *group = workload->groups->pdata[i];
        REQUIRE(group->is_declared_gone || !group_can_step(group),
                "generation %d of workload %u can complete a collective, though a later one has "
                "started",
                group->generation, workload->number);
    }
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

/* A jump of the clock is measured over the network. */
static int64_t clock_slack_ms(void) {
    return world.head.clock_error_ms ? 10 * SECOND_MS : 0;
}

static void note_cooldowns(struct workload *workload, const struct job *job) {
    FOR_EACH (struct allocation, allocation, job->allocations) {
        int i = machine_index(machine_named(allocation->host->key));
        if (allocation->cooldown_until_ms <= workload->banned_until_ms[i])
            continue;
        bool may_be_restored =
            world.head.is_new || is_before(world.head.recovered_ms) ||
            (world.head.clock_error_ms &&
             is_before(world.head.started_ms + world.head.options.host_timeout_ms));
        int64_t length_ms = allocation->cooldown_until_ms - engine.now_ms;
        REQUIRE((may_be_restored || length_ms >= workload->spec.cooldown_min) &&
                    length_ms <= workload->spec.cooldown_max + clock_slack_ms(),
                "job %u has a cooldown outside its bounds", job->id);
        REQUIRE(workload->spec.blacklist_after > 0 &&
                    allocation->blames >= workload->spec.blacklist_after,
                "job %u blacklists %s too soon", job->id, allocation->host->name);
        workload->banned_ms[i] = engine.now_ms;
        workload->banned_until_ms[i] = allocation->cooldown_until_ms;
    }
}

static int64_t time_limit_end(const struct workload *workload) {
    const struct group *first = group_find(workload, 0);
    return first && workload->spec.time_limit ? first->started_ms + workload->spec.time_limit
                                              : NEVER;
}

/* Whose ranks may have finished while the coordinator was away, or that can tell it the time. */
static bool awaits_a_host(const struct job *job) {
    const struct core *core = world.head.core;
    if (!core->recovery.has_checked_clock && job->recovery.has_unchecked_moments &&
        is_before(core->timeouts_resume_ms + SECOND_MS))
        return true;
    FOR_EACH (struct node, node, job->generation.nodes)
        if (node->state == NODE_RUNNING && node->allocation->host->link == LINK_CLOSED)
            return true;
    return false;
}

bool is_ahead(const struct job *first, const struct job *second) {
    return first->policy.priority != second->policy.priority
               ? first->policy.priority > second->policy.priority
               : first->id < second->id;
}

static const struct job *queued_ahead(const struct job *job, const struct host *host) {
    FOR_EACH (struct job, other, world.head.core->active)
        if (other->shortage == SHORTAGE_QUEUED && !other->outcome && other->generation.number < 0 &&
            !*other->policy.same_labels && !allocation_find(other, host) &&
            job_could_use(other, host) && is_ahead(other, job))
            return other;
    return NULL;
}

/* A job that is short keeps its survivors, but not where a queued job ahead of it could run. */
static void check_survivors(const struct job *job) {
    const struct core *core = world.head.core;
    /* New jobs are all called queued until the hosts have dialled again, or been given up. */
    bool awaits_hosts = core->closed.length > 0 && is_before(core->timeouts_resume_ms + SECOND_MS);
    if (!job->shortage || job->outcome || awaits_hosts)
        return;
    FOR_EACH (struct allocation, allocation, job->allocations) {
        const struct job *queued = allocation->granted ? queued_ahead(job, allocation->host) : NULL;
        REQUIRE(!queued, "job %u is short, yet keeps slots on %s from job %u", job->id,
                allocation->host->name, queued->id);
    }
}

static void check_node(const struct workload *workload, const struct job *job,
                       const struct node *node, const struct machine *leader) {
    const Wire__JobSpec *spec = &workload->spec;
    const struct machine *machine = machine_named(node->host);
    REQUIRE(!is_before(workload->banned_until_ms[machine_index(machine)]) || machine->has_command,
            "job %u starts on %s during its cooldown", job->id, machine->name);
    REQUIRE(!spec->n_required_labels || g_str_equal(*spec->required_labels, *machine->labels),
            "job %u starts on %s against --require", job->id, machine->name);
    REQUIRE(!spec->n_same_labels || g_str_equal(*leader->labels, *machine->labels),
            "job %u starts on %s against --same", job->id, machine->name);
    REQUIRE(machine->is_node == (*spec->rendezvous != '\0'),
            "job %u starts on %s, which is of the wrong kind", job->id, machine->name);
    REQUIRE(!node->allocation->unreachable, "job %u starts on %s, which its peers cannot reach",
            job->id, machine->name);
    const struct host *host = node->allocation->host;
    REQUIRE(host->is_listed && node->size <= host->slot_cap && !host->shutdown_reason &&
                !host->health_fault && (machine->drain != DRAINED || machine->has_command),
            "job %u starts on %s, which should have no such work", job->id, machine->name);
    const struct job *queued = job->generation.number == 0 ? queued_ahead(job, host) : NULL;
    REQUIRE(!queued, "job %u starts on %s ahead of job %u, which waits for it", job->id, host->name,
            queued->id);
}

static void check_size(const struct workload *workload, const struct job *job) {
    const struct generation *generation = &job->generation;
    int units = workload->spec.whole_hosts ? (int)generation->nodes->len : generation->world_size;
    REQUIRE(units >= job->policy.min && units <= job->policy.max &&
                units % workload->spec.multiple_of == 0,
            "job %u starts at size %d, which its policy rules out", job->id, units);
    int resets = generation->number;
    FOR_EACH (struct group, group, workload->groups)
        resets -= group->is_free;
    REQUIRE(resets <= workload->spec.reset_limit || workload->has_lost_state,
            "job %u is reset beyond --reset-limit", job->id);
    REQUIRE(!is_before(job->backoff.until_ms), "job %u starts during its back-off", job->id);
    REQUIRE(!workload->outcome, "job %u starts after it has ended", job->id);
    REQUIRE(!workload->is_cancelled, "job %u starts after it was cancelled", job->id);
}

/* A new coordinator may have it from the journal, as it was decided before. */
static struct group *take_generation(struct workload *workload, const struct job *job) {
    const struct generation *generation = &job->generation;
    struct group *group = group_new(workload, generation->number, generation->world_size);
    group->started_ms = generation->started_ms;
    int ranks = 0;
    FOR_EACH (struct node, node, generation->nodes) {
        REQUIRE(node->first_rank == ranks && node->size > 0, "job %u has a gap at rank %d", job->id,
                ranks);
        for (int i = 0; i < node->size && ranks < RANKS_MAX; i++)
            group->machines[ranks++] = machine_named(node->host);
        if (!world.head.is_new)
            check_node(workload, job, node, group->machines[0]);
    }
    REQUIRE(ranks == generation->world_size, "job %u has a gap at its end", job->id);
    if (!world.head.is_new)
        check_size(workload, job);
    return group;
}

static bool has_met_trouble(const struct group *group) {
    const struct workload *workload = group->workload;
    /* News of a fault just before the start may come after it. */
    int64_t since_ms = group->started_ms - 10 * SECOND_MS;
    bool has_met = MAX(workload->struck_ms, workload->troubled_until_ms) >= since_ms;
    for (int rank = 0; rank < group->size; rank++)
        has_met |= group->machines[rank]->troubled_until_ms >= since_ms ||
                   group->machines[rank]->has_command;
    return has_met || workload->has_command;
}

/* After two growths in a row that a dying agent undid, new slots must first outlast the second. */
static void check_damping(const struct group *group, const struct job *job, int granted) {
    struct workload *workload = group->workload;
    const struct generation *generation = &job->generation;
    const struct group *last = group_find(workload, group->generation - 1);
    int64_t age_ms = engine.now_ms - group->started_ms;
    if (workload->spec.backoff_min < 0 || group->coordinator_life != world.head.life || !last ||
        last->coordinator_life != world.head.life || age_ms > MINUTE_MS) {
        workload->wasted_growths = 0;
        return;
    }
    bool has_lost_agent = false;
    FOR_EACH (struct node, node, generation->nodes)
        has_lost_agent |= node->loss && !machine_named(node->host)->drain &&
                          !machine_named(node->host)->has_command;
    const char *reason = generation->invitation ?: generation->stop_reason;
    if (has_lost_agent && group->size > last->size && last->steps > 0) {
        workload->wasted_growths++;
        workload->wasted_ms = generation->stop_began_ms - group->started_ms;
        if (workload->wasted_growths == 2)
            tally("growth wasted twice");
    } else if (granted > group->size && g_str_has_suffix(reason, " joined") &&
               !generation->max_raised_ms) {
        REQUIRE(workload->wasted_growths < 2 || age_ms >= workload->wasted_ms,
                "job %u grows at once, though hosts have undone its last %d growths", job->id,
                workload->wasted_growths);
    }
}

static void check_growth_is_warm(const struct group *group, const struct job *job) {
    if (job->outcome || job->is_in_place || *group->workload->spec.grow_after ||
        !is_before(group->started_ms + 2 * MINUTE_MS))
        return;
    FOR_EACH (struct allocation, allocation, job->allocations)
        REQUIRE(!allocation->granted || !allocation->is_importing ||
                    allocation->host->link != LINK_UP,
                "job %u grows while %s imports", job->id, allocation->host->name);
}

/* Two hosts that are throttled can make a third look slow. */
static bool may_have_slow_link(const struct machine *named) {
    int throttled = 0;
    FOR_EACH_MACHINE (machine)
        throttled += machine->throttled_until_ms > 0;
    return named->throttled_until_ms || throttled > 1;
}

/* A probe is not answered by an agent that is frozen. */
static bool may_be_unreachable(const struct machine *machine) {
    return machine->isolated_until_ms || machine->agent_actor.frozen_until_ms;
}

static bool is_true_of(const struct machine *machine, const char *slowness) {
    if (g_str_has_prefix(slowness, "has a slow link"))
        return may_have_slow_link(machine);
    if (g_str_has_prefix(slowness, "cannot "))
        return may_be_unreachable(machine);
    return machine->straggles_until_ms;
}

static void check_replacements(const struct group *group, const struct job *job) {
    int units = 0, granted = 0;
    FOR_EACH (struct allocation, allocation, job->allocations) {
        units += job_units_of(job, allocation->node ? allocation->node->size : 0);
        granted += job_units_of(job, allocation->granted);
    }
    bool was_calm = !has_met_trouble(group) && !job->generation.yields_to;
    FOR_EACH (struct node, node, job->generation.nodes) {
        if (!node->allocation || !node->allocation->is_replaced)
            continue;
        struct machine *machine = machine_named(node->host);
        tally("straggler replaced");
        REQUIRE(
            group->workload->spec.replaces_stragglers &&
                is_true_of(machine, node->allocation->slowness) && (granted >= units || !was_calm),
            "job %u gives up %s, unasked, without cause or for too little", job->id, node->host);
        machine_trouble(machine, 0);
    }
}

/* In particular, a coordinator that has only been away adopts the ranks that it finds. */
static void check_stop(struct group *group, const struct job *job) {
    struct workload *workload = group->workload;
    group->is_stopped = true;
    group->stopped_ms = engine.now_ms;
    /* Until the coordinator has heard of a first join, it can only take the ranks for cold ones. */
    bool has_just_woken = engine.now_ms <= world.head.actor.frozen_until_ms + 1;
    if (!job->is_in_place && (group->steps <= 1 || has_just_woken))
        workload->troubled_until_ms = MAX(workload->troubled_until_ms, engine.now_ms);
    int granted = 0;
    FOR_EACH (struct allocation, allocation, job->allocations)
        granted += allocation->granted;
    check_damping(group, job, granted);
    check_replacements(group, job);
    if (job->generation.yields_to) {
        tally("yielded");
        FOR_EACH (struct job, queued, world.head.core->active)
            REQUIRE(queued->id != job->generation.yields_to ||
                        (workload->spec.is_preemptible &&
                         workload->spec.priority <= queued->policy.priority),
                    "job %u has to yield to job %u", job->id, queued->id);
    } else {
        bool grows = granted > group->size && !workload->spec.never_grows;
        if (grows && !has_met_trouble(group))
            check_growth_is_warm(group, job);
        REQUIRE(job->outcome || grows || has_met_trouble(group),
                "generation %d of job %u is ended without cause: %s", group->generation, job->id,
                job->generation.invitation ?: job->generation.stop_reason);
    }
}

static void check_generation(struct workload *workload, const struct job *job) {
    const struct generation *generation = &job->generation;
    struct group *group = workload_last_group(workload);
    /* Under a clock that was set back, what an old journal holds may lie in the future. */
    bool is_restored =
        generation->started_ms < world.head.started_ms || is_before(generation->started_ms);
    if (group && generation->number < group->generation && workload->has_lost_state &&
        (job->outcome || is_restored))
        return;
    REQUIRE(!group || group->generation != generation->number ||
                group->coordinator_life == world.head.life || job->outcome ||
                generation->started_ms < world.head.started_ms + 5 * SECOND_MS,
            "job %u starts generation %d a second time", job->id, generation->number);
    REQUIRE(!group || group->generation <= generation->number,
            "job %u has forgotten generation %d, which has started", job->id, group->generation);
    if (generation->number > (group ? group->generation : -1))
        group = take_generation(workload, job);
    if (!group)
        return;
    group->has_had_deadline |= generation_deadline(generation) < NEVER;
    group->is_free |= generation->stop_is_free && workload->spec.is_preemptible;
    if (!group->is_stopped && (job->phase == PHASE_STOPPING || generation->invitation))
        check_stop(group, job);
}

/* Ranks that a deadline or a failure is about to stop are not kept waiting. */
static void check_warm_wait(const struct job *job) {
    const struct generation *generation = &job->generation;
    if (job->phase != PHASE_RUNNING || !generation->warm_wait.is_on)
        return;
    tally("waited for imports");
    REQUIRE(is_before(generation->warm_wait.began_ms + 2 * MINUTE_MS) &&
                is_before(generation_deadline(generation) - job->policy.grace_ms),
            "job %u waits too long for imports", job->id);
    FOR_EACH (struct node, node, generation->nodes)
        REQUIRE(node_evidence(node) == EVIDENCE_NONE, "job %u waits for imports after a failure",
                job->id);
}

static void check_job(struct workload *workload, const struct job *job) {
    if (world.head.clock_error_ms && job->recovery.has_unchecked_moments)
        return;
    note_cooldowns(workload, job);
    check_generation(workload, job);
    check_survivors(job);
    check_warm_wait(job);
    if (workload->has_lost_state && !workload->has_command) {
        workload->spec.min = job->policy.min;
        workload->spec.max = job->policy.max;
    }
    if (workload->has_lost_state) {
        REQUIRE(!workload->outcome || !job->outcome || workload->outcome == job->outcome,
                "job %u has ended twice over", job->id);
        return;
    }
    REQUIRE(!workload->outcome || workload->outcome == job->outcome, "job %u has ended twice over",
            job->id);
    REQUIRE(job->outcome || !workload->is_cancelled, "job %u has lost its cancellation", job->id);
    REQUIRE(job->outcome || is_before(time_limit_end(workload) + clock_slack_ms()) ||
                awaits_a_host(job),
            "job %u goes on beyond --time-limit", job->id);
    REQUIRE(workload->has_command || job->outcome ||
                (job->policy.min == workload->spec.min && job->policy.max == workload->spec.max),
            "job %u has lost its size", job->id);
    REQUIRE(job->outcome || job->failures <= workload->spec.max_failures,
            "job %u goes on beyond --max-failures", job->id);
    REQUIRE(job->failures >= 0 &&
                (job->failures <= workload->faults || job->submitted_ms < world.upset_until_ms),
            "job %u is charged with more failures than it had faults: %s", job->id,
            job->last_failure.summary);
}

/* Whatever is reported or missed, no time is counted twice, and no step is made up. */
static void check_goodput(const struct workload *workload, const struct job *job) {
    if (!job->goodput.has_steps)
        return;
    int64_t now_ms = world.head.core->now_ms;
    struct time_split split = goodput_split(job, now_ms);
    int64_t all_ms = split.kept_ms, least_ms = split.kept_ms;
    for (enum loss loss = 0; loss < LOSS_COUNT; loss++) {
        all_ms += split.lost_ms[loss];
        least_ms = MIN(least_ms, split.lost_ms[loss]);
    }
    REQUIRE(least_ms >= 0 && job->goodput.step <= workload->steps,
            "workload %u has negative time, or a step that it has not made", workload->number);
    REQUIRE(workload->has_lost_state || world.head.clock_error_ms ||
                all_ms <= MAX(now_ms, job->generation.started_ms) - job->started_ms,
            "workload %u has more time than has passed", workload->number);
}

void check_core(void) {
    FOR_EACH_HOST (host, world.head.core)
        check_grants(host);
    FOR_EACH (struct job, job, world.head.core->active)
        if (!workload_of(job->key))
            workload_open_for_nodes(job->key);
    FOR_EACH (struct workload, workload, world.workloads) {
        const struct job *job = workload_job(workload);
        if (job)
            check_goodput(workload, job);
        if (job)
            check_job(workload, job);
        else
            REQUIRE(workload->has_lost_state ||
                        (!workload->is_acknowledged && workload->groups->len == 0),
                    "workload %u was acknowledged or started, and is lost", workload->number);
    }
}

void check_bad_link(const Wire__Event *event) {
    const struct machine *named = machine_named(event->culprit->host);
    if (strstr(event->text, "slow link")) {
        tally("slow link");
        REQUIRE(may_have_slow_link(named), "%s, which is untrue", event->text);
    } else if (strstr(event->text, "it is excluded")) {
        tally("unreachable host");
        REQUIRE(may_be_unreachable(named), "%s, which is untrue", event->text);
    }
}

static bool had_place(const struct group *group, const struct trainer *trainer) {
    for (int rank = 0; rank < group->size; rank++)
        if (group->ranks[rank] == trainer)
            return true;
    return false;
}

static void check_home_ranks(const struct group *group) {
    for (int rank = 1; rank < group->size; rank++) {
        for (int lower = 0; lower < rank; lower++)
            REQUIRE(group->ranks[lower]->home_rank != group->ranks[rank]->home_rank,
                    "ranks %d and %d of workload %u both began as rank %d", lower, rank,
                    group->workload->number, group->ranks[rank]->home_rank);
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
                "rank 0 of workload %u is new in generation %d, though rank %d is a survivor",
                group->workload->number, group->generation, rank);
}

void check_outcome(struct workload *workload, const Wire__JobEnd *end) {
    enum job_outcome outcome = g_str_equal(end->state, "succeeded")   ? OUTCOME_SUCCEEDED
                               : g_str_equal(end->state, "cancelled") ? OUTCOME_CANCELLED
                                                                      : OUTCOME_FAILED;
    unsigned number = workload->number;
    REQUIRE(!workload->outcome || workload->outcome == outcome, "workload %u has ended twice over",
            number);
    workload->outcome = outcome;
    REQUIRE((end->exit_code == 0) == (outcome == OUTCOME_SUCCEEDED),
            "workload %u has %s with exit code %d", number, end->state, end->exit_code);
    if (strstr(end->detail, "--time-limit")) {
        tally("timed out");
        REQUIRE(!is_before(time_limit_end(workload) - clock_slack_ms()),
                "workload %u has timed out early", number);
    }
    REQUIRE(outcome != OUTCOME_CANCELLED || workload->may_be_cancelled,
            "workload %u was cancelled by nobody", number);
    if (outcome != OUTCOME_SUCCEEDED)
        return;
    const struct group *group = workload_last_group(workload);
    if (group->coordinator_life != world.head.life)
        tally("outlived a coordinator");
    for (int rank = 0; rank < group->size; rank++)
        REQUIRE(group->ranks[rank] && group->ranks[rank]->has_finished,
                "workload %u has succeeded, but rank %d did not finish", number, rank);
}

/* A job that is short of slots gives up the rest, if it cannot use them or others could. */
static bool may_give_up_slots(const struct workload *workload) {
    return workload->spec.multiple_of > 1 || workload->spec.n_same_labels ||
           world.workloads->len > 1;
}

static bool is_finishing(const struct workload *workload) {
    const struct group *group = workload_last_group(workload);
    for (int rank = 0; rank < group->size; rank++)
        if (group->ranks[rank] && group->ranks[rank]->has_finished)
            return true;
    return false;
}

/* The job has trained on without it, or is about to with other survivors. */
static bool is_left_behind(const struct trainer *trainer) {
    const struct workload *workload = trainer->workload;
    const struct group *last = workload_last_group(workload);
    bool has_survivor = false, has_its_host = false;
    for (int rank = 0; rank < last->size; rank++) {
        has_survivor |= last->ranks[rank] && last->ranks[rank]->has_stepped;
        has_its_host |= last->machines[rank] == trainer->machine;
    }
    return trainer->stepped_ms < workload->stepped_ms || (has_survivor && !has_its_host);
}

/* Like any newcomer it may then be given up if its host cannot fork, or by a coordinator that has
 * lost track of it. */
static bool is_expendable(const struct trainer *trainer) {
    return is_left_behind(trainer) &&
           trainer->stepped_ms < MAX(trainer->machine->forkless_until_ms, world.head.away_until_ms);
}

void check_ending(const struct trainer *trainer, const char *how) {
    const struct workload *workload = trainer->workload;
    const struct job *job = workload_job(workload);
    if (!workload->library || !trainer->has_stepped || trainer->state >= TRAINER_EXITING ||
        trainer->has_cause || trainer->ending.is_set || !job || job->outcome ||
        workload->has_command || trainer->machine->has_command || is_finishing(workload) ||
        is_expendable(trainer))
        return;
    /* A crash can lose this outcome after the stop has gone out. It is then reached again. */
    if (!is_before(time_limit_end(workload)))
        return;
    if (trainer->spawned_ms <=
            MAX(trainer->machine->troubled_until_ms, workload->troubled_until_ms) ||
        trainer->spawned_ms <= workload->banned_until_ms[machine_index(trainer->machine)])
        return;
    REQUIRE(may_give_up_slots(workload) && trainer->state == TRAINER_JOINING,
            "%s holds the state of job %u, and is %s without cause", trainer->name, job->id, how);
}

/* A write that begins as the signal is on its way cannot be seen. A host in trouble may have a
 * deadline, and that of a drain or a preemption holds for the whole job. */
void check_write(const struct trainer *trainer) {
    const struct workload *workload = trainer->workload;
    const struct group *group = trainer->group;
    if (!trainer_is_writing(trainer) || !group || trainer->hang || workload->may_be_cancelled)
        return;
    int64_t began_ms = trainer->writes_until_ms - workload->write_ms;
    int64_t since_ms = group->stopped_ms - 10 * SECOND_MS;
    bool has_deadline = group->has_had_deadline ||
                        MAX(world.upset_until_ms, trainer->machine->troubled_until_ms) >= since_ms;
    REQUIRE(has_deadline || began_ms >= engine.now_ms - 200 || !group->stopped_ms ||
                engine.now_ms >= group->stopped_ms + workload->spec.grace - 200,
            "the checkpoint of %s is cut within its grace", trainer->name);
}
