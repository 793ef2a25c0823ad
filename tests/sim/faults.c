/* What goes wrong, and what operators do. Each schedule draws on a random few of these, often in
 * bursts, so that one lands in the middle of what another has set off. */
#include <signal.h>

#include "tests/sim/seams/seams.h"

#define LONGEST_MS (90 * SECOND_MS)
#define RETRY_MS 500
#define NEWCOMER_WAIT_MS (20 * SECOND_MS)

struct injection {
    struct machine *machine;
    struct workload *workload;
    struct trainer *trainer;
    int64_t duration_ms;
};

void trouble_job(struct workload *workload, int64_t duration_ms) {
    int64_t until_ms = engine.now_ms + duration_ms + MINUTE_MS;
    workload->troubled_until_ms = MAX(workload->troubled_until_ms, until_ms);
}

void upset_jobs(int64_t duration_ms) {
    FOR_EACH (struct workload, workload, world.workloads) {
        workload->faults += 1 + (int)(duration_ms / (4 * SECOND_MS));
        if (workload_is_watched(workload))
            trouble_job(workload, duration_ms);
    }
    world.upset_until_ms = MAX(world.upset_until_ms, engine.now_ms + duration_ms);
}

static void prolong(int64_t *until_ms, const struct injection *injection) {
    *until_ms = MAX(*until_ms, engine.now_ms + injection->duration_ms);
}

void declare_gone(const struct machine *machine) {
    FOR_EACH (struct workload, workload, world.workloads)
        FOR_EACH (struct group, group, workload->groups)
            for (int rank = 0; rank < group->size; rank++)
                group->is_declared_gone |= group->machines[rank] == machine;
}

/* The network */

static void slow_link(const struct injection *injection) {
    prolong(&injection->machine->slow_until_ms, injection);
    upset_jobs(injection->duration_ms);
}

static void break_link(const struct injection *injection) {
    connection_break(injection->machine->connection);
}

static void cut_off(const struct injection *injection) {
    machine_cut_off(injection->machine, injection->duration_ms);
    upset_jobs(injection->duration_ms);
}

static void cut_one_way(const struct injection *injection) {
    prolong(chance(50) ? &injection->machine->mute_until_ms : &injection->machine->deaf_until_ms,
            injection);
    upset_jobs(injection->duration_ms);
}

static void isolate(const struct injection *injection) {
    prolong(&injection->machine->isolated_until_ms, injection);
    cut_off(injection);
}

/* Its ranks' connections are reset, so the job fails with no culprit. */
static void lose_peers(const struct injection *injection) {
    FOR_EACH (struct trainer, trainer, injection->machine->trainers) {
        if (trainer->state != TRAINER_TRAINING || trainer->hang)
            continue;
        trainer->workload->struck_ms = engine.now_ms;
        trouble_job(trainer->workload, injection->duration_ms);
        trainer_lose_peer(trainer);
    }
    upset_jobs(injection->duration_ms);
}

static void part_from_peers(const struct injection *injection) {
    if (!actor_is_frozen(&injection->machine->trainers_actor) && chance(75))
        lose_peers(injection);
    prolong(&injection->machine->isolated_until_ms, injection);
    upset_jobs(injection->duration_ms);
}

static void throttle(const struct injection *injection) {
    if (!actor_is_frozen(&injection->machine->trainers_actor))
        lose_peers(injection);
    prolong(&injection->machine->throttled_until_ms, injection);
}

static void cut_off_coordinator(const struct injection *injection) {
    FOR_EACH_MACHINE (machine) {
        machine_cut_off(machine, injection->duration_ms);
        machine_trouble(machine, injection->duration_ms);
    }
    upset_jobs(injection->duration_ms);
}

/* This is no cause to end any rank, until a lease ends. But news of other causes has to wait. */
void note_absence(int64_t duration_ms) {
    world.head.away_until_ms = MAX(world.head.away_until_ms, engine.now_ms + duration_ms);
    /* Horovod's workers wait only so long for the rest of a generation that has half started. */
    FOR_EACH (struct workload, workload, world.workloads)
        if (workload->spec.horovod && workload_is_starting(workload))
            workload->faults++;
    FOR_EACH_MACHINE (machine)
        if (is_before(machine->troubled_until_ms))
            machine_trouble(machine, 0);
}

static void freeze_coordinator(const struct injection *injection) {
    note_absence(injection->duration_ms);
    if (world.head.coordinator)
        actor_freeze(&world.head.actor, injection->duration_ms);
}

static void restart_coordinator(const struct injection *injection) {
    bool is_behind = world.head.is_unsaved || is_before(world.head.full_disk_until_ms);
    if (!world.head.coordinator || (is_behind && !state_may_be_lost()))
        return;
    if (is_behind) {
        tally("restart on a full disk");
        state_note_loss(injection->duration_ms);
    }
    note_absence(injection->duration_ms);
    head_restart(injection->duration_ms, actor_is_frozen(&world.head.actor) || chance(85));
}

/* Only agents that are in touch can tell it so, and only if they dial before nodes give up. */
static void reboot_with_wrong_clock(const struct injection *injection) {
    struct head *head = &world.head;
    if (!state_may_be_lost() || head->is_unsaved || is_before(head->full_disk_until_ms) ||
        world.node_template)
        return;
    head->recovered_ms = engine.now_ms + injection->duration_ms + 2 * head->options.host_timeout_ms;
    note_absence(injection->duration_ms);
    head_restart(injection->duration_ms, true);
    /* Two jumps never cancel, so the checks can tell that there has been one. */
    head->clock_error_ms += (chance(50) ? 1 : -1) * roll(2, 600) * MINUTE_MS + 1;
}

/* At times this only takes the backup for the next. */
static void lose_journal(const struct injection *injection) {
    if (chance(40)) {
        if (!head_is_up() || world.head.is_unsaved)
            return;
        database_back_up();
    } else if (state_may_be_lost()) {
        tally("journal put back");
        state_note_loss(injection->duration_ms);
        note_absence(injection->duration_ms);
        head_restart(injection->duration_ms, true);
        database_put_back();
    }
}

static void slow_disk(const struct injection *injection) {
    prolong(&world.head.slow_disk_until_ms, injection);
}

static void fill_disk(const struct injection *injection) {
    if (world.head.coordinator)
        prolong(&world.head.full_disk_until_ms, injection);
}

/* Hosts */

static void add_namesake(const struct injection *injection) {
    if (injection->machine->is_node)
        return;
    if (chance(70))
        cut_off(injection);
    upset_jobs(injection->duration_ms);
    namesake_begin(injection->machine, injection->duration_ms);
}

static void freeze_agent(const struct injection *injection) {
    actor_freeze(&injection->machine->agent_actor, injection->duration_ms);
    upset_jobs(injection->duration_ms);
}

static void freeze_host(const struct injection *injection) {
    actor_freeze(&injection->machine->trainers_actor, injection->duration_ms);
    freeze_agent(injection);
}

static void kill_agent(const struct injection *injection) {
    machine_kill_agent(injection->machine, injection->duration_ms);
}

static void cut_power(const struct injection *injection) {
    injection->machine->is_retired = chance(20);
    machine_lose_power(injection->machine, injection->duration_ms);
}

static void terminate_agent(const struct injection *injection) {
    injection->machine->is_terminated = true;
    machine_trouble(injection->machine, 25 * SECOND_MS);
    loop_signal(injection->machine->loop, SIGTERM);
}

struct flapping {
    struct machine *machine;
    int64_t up_ms, down_ms;
    int cycles_left;
};

static void flap(void *self) {
    struct flapping *flapping = self;
    struct machine *machine = flapping->machine;
    if (machine->agent && !actor_is_frozen(&machine->agent_actor)) {
        TRACE("FAULT", "%s goes again", machine->name);
        machine_kill_agent(machine, flapping->down_ms);
    }
    if (--flapping->cycles_left > 0)
        call_after(flapping->down_ms + flapping->up_ms, flap, flapping);
}

static void start_flapping(const struct injection *injection) {
    struct flapping *flapping = engine_alloc(sizeof *flapping);
    *flapping = (struct flapping){injection->machine, roll(2, 12) * SECOND_MS,
                                  roll(1, 4) * SECOND_MS, roll(3, 8)};
    machine_trouble(injection->machine,
                    flapping->cycles_left * (flapping->up_ms + flapping->down_ms));
    flap(flapping);
}

static void cut_off_later(void *injection) {
    cut_off(injection);
}

/* One host is back first, and is cut off as its newcomers import. The other comes in its place. */
static void kill_two_agents(const struct injection *injection) {
    struct machine *first = injection->machine;
    struct machine *second = &world.machines[roll(0, world.machine_count - 1)];
    if (second == first || !second->agent || actor_is_frozen(&second->agent_actor))
        return;
    int64_t lost_ms = world.head.options.host_timeout_ms + 4 * SECOND_MS;
    struct injection *cut = engine_alloc(sizeof *cut);
    *cut = (struct injection){first, .duration_ms = lost_ms + roll(1, 5 * SECOND_MS)};
    machine_kill_agent(first, 2 * SECOND_MS);
    machine_kill_agent(second, lost_ms);
    machine_trouble(first, cut->duration_ms + 3 * SECOND_MS);
    call_after(2 * SECOND_MS + roll(1, SECOND_MS), cut_off_later, cut);
}

static void end_preemption(void *self) {
    struct machine *machine = self;
    if (machine->preempted_ms != engine.now_ms)
        return;
    machine->preempted_ms = 0;
    machine_trouble(machine, 2 * machine->options.preemption_interval_ms);
    /* The coordinator takes the deadline on trust, which only a running agent can keep. */
    if (machine->agent && (chance(70) || actor_is_frozen(&machine->agent_actor)))
        machine_lose_power(machine, roll_duration(LONGEST_MS));
}

static void preempt_host(const struct injection *injection) {
    struct machine *machine = injection->machine;
    if (machine->preempted_ms || !machine->options.preemption_check)
        return;
    prolong(&machine->preempted_ms, injection);
    call_after(injection->duration_ms, end_preemption, machine);
}

static void sicken(const struct injection *injection) {
    prolong(&injection->machine->sick_until_ms, injection);
}

static void wedge_driver(const struct injection *injection) {
    prolong(&injection->machine->stuck_until_ms, injection);
}

static void exhaust_memory(const struct injection *injection) {
    prolong(&injection->machine->forkless_until_ms, injection);
}

static void undrain(void *self) {
    struct machine *machine = self;
    if (machine->has_command)
        call_after(RETRY_MS, undrain, machine);
    else
        operator_order_host(machine, WIRE__HOST_REQUEST__VERB__UNDRAIN, 0);
}

static void break_gpu(const struct injection *injection) {
    struct machine *machine = injection->machine;
    if (machine->gpu_count == 0)
        return;
    gpu_break(machine, roll(0, machine->gpu_count - 1));
    if (chance(80))
        call_after(injection->duration_ms, undrain, machine);
}

/* Ranks */

static void strike_rank(const struct injection *injection) {
    injection->workload->faults++;
    injection->workload->struck_ms = injection->machine->struck_ms = engine.now_ms;
}

static void raise_error(const struct injection *injection) {
    if (injection->trainer->state == TRAINER_TRAINING && !injection->trainer->hang)
        trainer_raise(injection->trainer, false);
}

static void crash_rank(const struct injection *injection) {
    injection->trainer->has_cause = true;
    if (chance(70))
        trainer_exit(injection->trainer, 0, 0, chance(50) ? SIGKILL : SIGSEGV);
    else
        trainer_exit(injection->trainer, 0, chance(20) ? 42 : 3, 0);
}

/* It has run out of data before the others. */
static void finish_early(const struct injection *injection) {
    /* Peers that do not notice would wait for it until their own time-out, which they lack here. */
    if (injection->trainer->state != TRAINER_TRAINING || injection->trainer->hang ||
        !injection->workload->sees_peers_go || !injection->trainer->group->is_connected ||
        is_before(injection->machine->isolated_until_ms))
        return;
    injection->trainer->has_finished = true;
    trainer_exit(injection->trainer, 0, 0, 0);
}

static void rejoin_unasked(const struct injection *injection) {
    if (injection->workload->library && injection->trainer->state == TRAINER_TRAINING &&
        !injection->trainer->hang)
        trainer_leave(injection->trainer, NULL, false);
}

/* For long enough to be found, and on a host of the job's that trains, if there is one. */
static void straggle(const struct injection *injection) {
    const struct group *group = workload_last_group(injection->workload);
    struct machine *machine =
        group ? group->machines[roll(0, group->size - 1)] : injection->machine;
    int64_t until_ms = engine.now_ms + injection->duration_ms + 140 * injection->workload->step_ms;
    machine->straggles_until_ms = MAX(machine->straggles_until_ms, until_ms);
    world.mended_ms = MAX(world.mended_ms, until_ms);
}

static void end_hang(void *trainer) {
    ((struct trainer *)trainer)->hang = HANG_NONE;
}

/* With a watchdog it lasts for ever, so that the job gets on only if the watchdog works. So it does
 * in a newcomer, which its agent has to replace. */
static void hang_rank(const struct injection *injection) {
    struct trainer *trainer = injection->trainer;
    bool is_importing = trainer->state == TRAINER_IMPORTING;
    if ((trainer->state != TRAINER_TRAINING && !is_importing) || trainer->hang)
        return;
    trainer->has_cause = true;
    if (workload_is_watched(trainer->workload) || is_importing) {
        trainer->hang = roll(HANG_IN_STEP, HANG_STOPPED);
    } else {
        trainer->hang = HANG_IN_STEP;
        int64_t duration_ms = injection->duration_ms + (chance(50) ? 35 * SECOND_MS : 0);
        world.mended_ms = MAX(world.mended_ms, engine.now_ms + duration_ms);
        call_after(duration_ms, end_hang, trainer);
    }
}

static struct trainer *importing_newcomer(void) {
    FOR_EACH_MACHINE (machine)
        FOR_EACH (struct trainer, trainer, machine->trainers)
            if (trainer->state == TRAINER_IMPORTING && !trainer->may_be_placed && !trainer->hang)
                return trainer;
    return NULL;
}

static void hang_next_newcomer(void *until_ms) {
    struct trainer *trainer = importing_newcomer();
    if (!trainer) {
        if (is_before(*(int64_t *)until_ms - RETRY_MS))
            call_after(RETRY_MS, hang_next_newcomer, until_ms);
        return;
    }
    TRACE("FAULT", "%s hangs in the driver", trainer->name);
    struct injection injection = {trainer->machine, trainer->workload, trainer,
                                  trainer->workload->spec.startup_timeout + roll(1, MINUTE_MS)};
    strike_rank(&injection);
    hang_rank(&injection);
    machine_trouble(injection.machine, injection.duration_ms);
    wedge_driver(&injection);
}

/* A newcomer imports for too short a time to be hit at random, so this waits for one. */
static void wedge_newcomer(const struct injection *injection) {
    int64_t *until_ms = engine_alloc(sizeof *until_ms);
    *until_ms = engine.now_ms + NEWCOMER_WAIT_MS;
    world.mended_ms = MAX(world.mended_ms, *until_ms);
    hang_next_newcomer(until_ms);
}

static void fail_hook(const struct injection *injection) {
    struct trainer *trainer = injection->trainer;
    if (trainer->workload->library != &libmuster || trainer->hang)
        return;
    raise_error(injection);
    if (trainer->state != TRAINER_RESETTING)
        return;
    trainer->has_cause = true;
    alarm_stop(&trainer->work);
    if (chance(50))
        libmuster_fail_hook(trainer);
}

/* More than an agent holds before it makes its ranks wait. */
static void flood(const struct injection *injection) {
    if (injection->trainer->state == TRAINER_TRAINING && chance(10))
        for (int i = 0; i < 20; i++)
            trainer_print(injection->trainer, true);
}

/* Operators */

static void submit(const struct injection *injection) {
    operator_submit();
}

static void cancel(const struct injection *injection) {
    operator_cancel(injection->workload, chance(30));
}

/* Other jobs try to grow into its slots, on hosts where they have ranks. */
static void cancel_without_memory(const struct injection *injection) {
    int64_t until_ms = engine.now_ms + NEWCOMER_WAIT_MS;
    world.mended_ms = MAX(world.mended_ms, until_ms);
    FOR_EACH_MACHINE (machine)
        machine->forkless_until_ms = MAX(machine->forkless_until_ms, until_ms);
    operator_cancel(injection->workload, true);
}

static void scale(const struct injection *injection) {
    int min = roll(1, world.machine_count);
    operator_scale(injection->workload, min, min + roll(0, world.machine_count));
}

static void drain(const struct injection *injection) {
    int verb = roll(WIRE__HOST_REQUEST__VERB__DRAIN, WIRE__HOST_REQUEST__VERB__DRAIN_ABRUPTLY);
    operator_order_host(injection->machine, verb,
                        chance(40) ? roll_duration(20 * SECOND_MS) : NEVER);
    if (chance(85))
        call_after(injection->duration_ms, undrain, injection->machine);
}

/* The job is to be stopped, but none of its hosts can say that it has been. */
static void drain_out_of_reach(const struct injection *injection) {
    const struct group *group = workload_last_group(injection->workload);
    if (!group)
        return;
    struct injection cut = {.duration_ms =
                                injection->duration_ms + world.head.options.host_timeout_ms};
    for (int rank = 0; rank < group->size; rank++) {
        if (cut.machine == group->machines[rank])
            continue;
        cut.machine = group->machines[rank];
        machine_trouble(cut.machine, cut.duration_ms);
        cut_off(&cut);
    }
    drain(&cut);
}

static void forget(const struct injection *injection) {
    const struct host *host = core_find_host(world.head.core, injection->machine->name);
    if (host && host->link != LINK_UP)
        operator_order_host(injection->machine, WIRE__HOST_REQUEST__VERB__FORGET, 0);
}

static void relist(void *self) {
    struct machine *machine = self;
    if (!head_is_up()) {
        call_after(RETRY_MS, relist, machine);
        return;
    }
    TRACE("discovery", "lists %s in full", machine->name);
    machine->is_unlisted = false;
    machine->slot_cap = -1;
    machine_trouble(machine, 0);
    discovery_note_change();
}

static void unlist(const struct injection *injection) {
    if (!world.head.options.discovery)
        return;
    if (chance(50)) {
        injection->machine->slot_cap = roll(0, 2);
    } else {
        injection->machine->is_unlisted = true;
        declare_gone(injection->machine);
    }
    discovery_note_change();
    call_after(injection->duration_ms, relist, injection->machine);
}

enum target { THE_POOL, A_HOST, AN_AGENT, A_RANK, A_JOB };

static const struct fault {
    const char *name;
    void (*strike)(const struct injection *injection);
    enum target target;
    bool is_command;
} faults[] = {
    {"coordinator restarts", restart_coordinator, THE_POOL}, /* These two get extra turns. */
    {"journal backed up or put back", lose_journal, THE_POOL},
    {"coordinator reboots with a wrong clock", reboot_with_wrong_clock, THE_POOL},
    {"namesake", add_namesake, A_HOST},
    {"slow link", slow_link, A_HOST},
    {"broken link", break_link, AN_AGENT},
    {"host cut off from the coordinator", cut_off, A_HOST},
    {"one-way loss", cut_one_way, A_HOST},
    {"host cut off from all", isolate, A_HOST},
    {"host cut off from its peers", part_from_peers, A_HOST},
    {"throttled link", throttle, A_HOST},
    {"coordinator cut off", cut_off_coordinator, THE_POOL},
    {"coordinator frozen", freeze_coordinator, THE_POOL},
    {"slow disk", slow_disk, THE_POOL},
    {"full disk", fill_disk, THE_POOL},
    {"agent frozen", freeze_agent, A_HOST},
    {"host frozen", freeze_host, A_HOST},
    {"agent killed", kill_agent, AN_AGENT},
    {"two agents killed", kill_two_agents, AN_AGENT},
    {"power cut", cut_power, AN_AGENT},
    {"agent terminated", terminate_agent, AN_AGENT},
    {"host flaps", start_flapping, AN_AGENT},
    {"host preempted", preempt_host, AN_AGENT},
    {"host straggles", straggle, A_JOB},
    {"health check fails", sicken, A_HOST},
    {"driver stuck", wedge_driver, A_HOST},
    {"driver stuck under the next newcomer", wedge_newcomer, THE_POOL},
    {"no memory to spawn", exhaust_memory, A_HOST},
    {"GPU fault", break_gpu, AN_AGENT},
    {"rank raises", raise_error, A_RANK},
    {"rank crashes", crash_rank, A_RANK},
    {"rank finishes early", finish_early, A_RANK},
    {"rank joins again unasked", rejoin_unasked, A_RANK},
    {"rank hangs", hang_rank, A_RANK},
    {"reset hook fails", fail_hook, A_RANK},
    {"rank floods its log", flood, A_RANK},
    {"submit", submit, THE_POOL, true},
    {"cancel", cancel, A_JOB, true},
    {"cancel, with no memory to spawn", cancel_without_memory, A_JOB, true},
    {"scale", scale, A_JOB, true},
    {"drain", drain, A_HOST, true},
    {"drain, with a job's hosts cut off", drain_out_of_reach, A_JOB, true},
    {"forget", forget, A_HOST, true},
    {"listing shrinks", unlist, A_HOST, true},
};

/* Fills in the target, and returns its name; or NULL if there is none to be had. */
static const char *aim(const struct fault *fault, struct injection *injection) {
    static char job_name[24];
    struct machine *machine = injection->machine =
        &world.machines[roll(0, world.machine_count - 1)];
    if ((fault->is_command && !head_is_up()) ||
        (fault->target == AN_AGENT && (!machine->agent || actor_is_frozen(&machine->agent_actor))))
        return NULL;
    if (fault->target != A_RANK && is_before(world.head.recovered_ms))
        return NULL;
    switch (fault->target) {
    case THE_POOL:
        return "the pool";
    case A_JOB:
        if (world.workloads->len == 0)
            return NULL;
        injection->workload = world.workloads->pdata[roll(0, (int)world.workloads->len - 1)];
        g_snprintf(job_name, sizeof job_name, "workload %u", injection->workload->number);
        return job_name;
    case A_RANK:
        if (machine->trainers->len == 0 || actor_is_frozen(&machine->trainers_actor))
            return NULL;
        injection->trainer = machine->trainers->pdata[roll(0, (int)machine->trainers->len - 1)];
        injection->workload = injection->trainer->workload;
        if (fault->strike != flood)
            strike_rank(injection);
        return injection->trainer->name;
    default:
        if (fault->strike != exhaust_memory)
            machine_trouble(machine, injection->duration_ms);
        return machine->name;
    }
}

static struct storm {
    GPtrArray *faults;
    int faults_left;
    struct alarm timer;
    int cue; /* The kind of order that brings the next injection forward, or -1. */
} storm;

static bool is_of_one_coordinator(const struct fault *fault) {
    return fault->strike == restart_coordinator || fault->strike == lose_journal ||
           fault->strike == reboot_with_wrong_clock || fault->strike == freeze_coordinator ||
           fault->strike == slow_disk || fault->strike == fill_disk;
}

static void on_fault_due(void *unused) {
    const struct fault *fault = storm.faults->pdata[roll(0, (int)storm.faults->len - 1)];
    struct injection injection = {.duration_ms = roll_duration(LONGEST_MS)};
    const char *target = aim(fault, &injection);
    storm.cue = -1;
    if (target) {
        TRACE(fault->is_command ? "operator" : "FAULT", "%s: %s (%s)", fault->name, target,
              duration_format(injection.duration_ms).text);
        tally("faults and commands");
        world.mended_ms = MAX(world.mended_ms, engine.now_ms + injection.duration_ms);
        if (world.standby_count > 0 && is_of_one_coordinator(fault))
            standbys_strike(injection.duration_ms);
        else
            fault->strike(&injection);
    }
    if (--storm.faults_left == 0) {
        calm_begin();
    } else if (chance(30)) {
        static const int orders[] = {WIRE__MESSAGE__BODY_PREPARE, WIRE__MESSAGE__BODY_START,
                                     WIRE__MESSAGE__BODY_STOP, WIRE__MESSAGE__BODY_INVITE,
                                     WIRE__MESSAGE__BODY_RELEASE};
        storm.cue = orders[roll(0, G_N_ELEMENTS(orders) - 1)];
        alarm_after(&storm.timer, roll(1, 20 * SECOND_MS));
    } else {
        alarm_after(&storm.timer, roll_duration(chance(30) ? 300 : 15 * SECOND_MS));
    }
}

void faults_cue(Wire__Message__BodyCase order) {
    if (storm.cue != (int)order)
        return;
    storm.cue = -1;
    alarm_after(&storm.timer, roll(0, 2 * (int)world.latency_ms));
}

void faults_begin(void) {
    storm = (struct storm){list_new(), roll(1, 40), {on_fault_due}, -1};
    for (int kinds = roll(1, 12); kinds > 0; kinds--)
        g_ptr_array_add(storm.faults, (void *)&faults[roll(0, G_N_ELEMENTS(faults) - 1)]);
    if (chance(25))
        g_ptr_array_add(storm.faults, (void *)&faults[0]);
    for (int turns = 2 * world.standby_count; turns > 0; turns--)
        g_ptr_array_add(storm.faults, (void *)&faults[0]);
    for (int turns = chance(15) ? 3 : 0; turns > 0; turns--)
        g_ptr_array_add(storm.faults, (void *)&faults[1]);
    alarm_after(&storm.timer, roll(1, 10 * SECOND_MS));
}
