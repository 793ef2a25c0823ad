/* What goes wrong, and what operators do. Each schedule draws on a random few of these, often in
 * bursts, so that one lands in the middle of what another has set off. */
#include <signal.h>

#include "tests/sim/world.h"

#define LONGEST_MS (90 * SECOND_MS)
#define RETRY_MS 500

struct blow {
    struct machine *machine;
    struct workload *workload;
    struct process *process;
    int64_t duration_ms;
};

static void trouble_job(struct workload *workload, int64_t duration_ms) {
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

static void prolong(int64_t *until_ms, const struct blow *blow) {
    *until_ms = MAX(*until_ms, engine.now_ms + blow->duration_ms);
}

static void vouch_for(const struct machine *machine) {
    FOR_EACH (struct workload, workload, world.workloads)
        FOR_EACH (struct group, group, workload->groups)
            for (int rank = 0; rank < group->size; rank++)
                group->is_vouched_for |= group->machines[rank] == machine;
}

static struct host *host_of(const struct machine *machine) {
    return core_find_host(coordinator_core(), machine->name);
}

/* The network */

static void slow_link(const struct blow *blow) {
    prolong(&blow->machine->slow_until_ms, blow);
    upset_jobs(blow->duration_ms);
}

static void break_link(const struct blow *blow) {
    if (blow->machine->agent->link)
        link_break(blow->machine->agent->link);
}

static void cut_off(const struct blow *blow) {
    machine_cut_off(blow->machine, blow->duration_ms);
    upset_jobs(blow->duration_ms);
}

static void cut_one_way(const struct blow *blow) {
    prolong(chance(50) ? &blow->machine->mute_until_ms : &blow->machine->deaf_until_ms, blow);
    upset_jobs(blow->duration_ms);
}

static void isolate(const struct blow *blow) {
    prolong(&blow->machine->isolated_until_ms, blow);
    cut_off(blow);
}

static void cut_off_coordinator(const struct blow *blow) {
    FOR_EACH_MACHINE (machine) {
        machine_cut_off(machine, blow->duration_ms);
        machine_trouble(machine, blow->duration_ms);
    }
    upset_jobs(blow->duration_ms);
}

/* This is no cause to end any rank, until a lease ends. But news of other causes has to wait. */
static void note_absence(const struct blow *blow) {
    prolong(&world.coordinator.away_until_ms, blow);
    FOR_EACH_MACHINE (machine)
        if (is_before(machine->troubled_until_ms))
            machine_trouble(machine, 0);
}

static void freeze_coordinator(const struct blow *blow) {
    note_absence(blow);
    if (world.coordinator.core)
        actor_freeze(&world.coordinator.actor, blow->duration_ms);
}

static void crash_coordinator(const struct blow *blow) {
    note_absence(blow);
    if (world.coordinator.core)
        coordinator_crash(blow->duration_ms);
}

/* Hosts */

static void freeze_agent(const struct blow *blow) {
    actor_freeze(&blow->machine->agent_actor, blow->duration_ms);
    upset_jobs(blow->duration_ms);
}

static void freeze_host(const struct blow *blow) {
    actor_freeze(&blow->machine->processes_actor, blow->duration_ms);
    freeze_agent(blow);
}

static void kill_agent(const struct blow *blow) {
    machine_lose_agent(blow->machine, true, blow->duration_ms);
}

static void cut_power(const struct blow *blow) {
    blow->machine->is_retired = chance(20);
    machine_lose_power(blow->machine, blow->duration_ms);
}

static void terminate_agent(const struct blow *blow) {
    departure_on_signal(blow->machine->agent);
}

static void end_preemption(void *self) {
    struct agent *agent = self;
    if (agent->machine->agent != agent)
        return;
    if (chance(30) && !actor_is_frozen(&agent->machine->agent_actor))
        departure_call_off(agent);
    else
        machine_lose_power(agent->machine, roll_duration(LONGEST_MS));
}

static void preempt_host(const struct blow *blow) {
    struct agent *agent = blow->machine->agent;
    departure_announce(agent, "is being preempted", engine.now_ms + blow->duration_ms);
    call_after(blow->duration_ms, end_preemption, agent);
}

static void sicken(const struct blow *blow) {
    prolong(&blow->machine->sick_until_ms, blow);
}

static void wedge_driver(const struct blow *blow) {
    prolong(&blow->machine->stuck_until_ms, blow);
}

static void exhaust_memory(const struct blow *blow) {
    prolong(&blow->machine->forkless_until_ms, blow);
}

static void undrain(void *self) {
    struct machine *machine = self;
    if (!coordinator_is_up()) {
        call_after(RETRY_MS, undrain, machine);
        return;
    }
    TRACE("operator", "undrains %s", machine->name);
    machine->drain = DRAIN_NONE;
    machine_trouble(machine, 0);
    if (host_of(machine))
        core_undrain(coordinator_core(), host_of(machine));
    coordinator_write_down(NULL);
}

static void break_gpu(const struct blow *blow) {
    struct machine *machine = blow->machine;
    if (machine->gpu_count == 0)
        return;
    machine->gpu_is_faulty[roll(0, machine->gpu_count - 1)] = true;
    report_host(machine->agent);
    if (chance(80))
        call_after(blow->duration_ms, undrain, machine);
}

/* Ranks */

static void raise_error(const struct blow *blow) {
    if (blow->process->state == PROCESS_TRAINING && !blow->process->hang)
        process_raise(blow->process, false);
}

static void crash_rank(const struct blow *blow) {
    blow->process->has_cause = true;
    if (chance(70))
        process_exit(blow->process, 0, 0, chance(50) ? SIGKILL : SIGSEGV);
    else
        process_exit(blow->process, 0, chance(20) ? 42 : 3, 0);
}

/* It has run out of data before the others. */
static void finish_early(const struct blow *blow) {
    /* Peers that do not notice would wait for it until their own time-out, which they lack here. */
    if (blow->process->state != PROCESS_TRAINING || blow->process->hang ||
        !blow->workload->sees_peers_go || !blow->process->group->is_connected ||
        is_before(blow->machine->isolated_until_ms))
        return;
    blow->process->has_finished = true;
    process_exit(blow->process, 0, 0, 0);
}

static void rejoin_unasked(const struct blow *blow) {
    if (blow->workload->is_in_place && blow->process->state == PROCESS_TRAINING &&
        !blow->process->hang)
        process_leave(blow->process, NULL, false);
}

static void end_hang(void *process) {
    ((struct process *)process)->hang = HANG_NONE;
}

/* With a watchdog it lasts for ever, so that the job gets on only if the watchdog works. So it does
 * in a newcomer, which its agent has to replace. */
static void hang_rank(const struct blow *blow) {
    struct process *process = blow->process;
    bool is_importing = process->state == PROCESS_IMPORTING;
    if ((process->state != PROCESS_TRAINING && !is_importing) || process->hang)
        return;
    process->has_cause = true;
    if (workload_is_watched(process->workload) || is_importing) {
        process->hang = roll(HANG_IN_STEP, HANG_STOPPED);
    } else {
        process->hang = HANG_IN_STEP;
        call_after(blow->duration_ms, end_hang, process);
    }
}

static void fail_hook(const struct blow *blow) {
    struct process *process = blow->process;
    if (!process->workload->is_in_place || process->hang)
        return;
    raise_error(blow);
    if (process->state != PROCESS_RESETTING)
        return;
    process->has_cause = true;
    timer_stop(&process->work);
    if (chance(50))
        pipe_send(&process->news, 1, (struct message){NEWS_STEP, .flag = true});
}

/* Operators */

static void submit(const struct blow *blow) {
    workload_submit();
}

static void cancel(const struct blow *blow) {
    blow->workload->is_cancelled = true;
    core_cancel(coordinator_core(), workload_job(blow->workload), chance(30));
    coordinator_write_down(blow->workload);
}

static void scale(const struct blow *blow) {
    struct job_policy *policy = &blow->workload->policy;
    struct muster_error err;
    int min = roll(1, world.machine_count), max = min + roll(0, world.machine_count);
    if (core_scale(coordinator_core(), workload_job(blow->workload), min, max, &err) < 0)
        return;
    policy->min = min;
    policy->max = max;
    trouble_job(blow->workload, 0);
    coordinator_write_down(blow->workload);
}

static void drain(const struct blow *blow) {
    struct host *host = host_of(blow->machine);
    if (!host)
        return;
    enum drain_mode mode = roll(DRAIN_WHEN_IDLE, DRAIN_ABRUPTLY);
    int64_t within_ms = mode == DRAIN_ABRUPTLY            ? 0
                        : mode == DRAIN_NOW && chance(40) ? roll_duration(20 * SECOND_MS)
                                                          : NEVER;
    blow->machine->drain = mode;
    core_drain(coordinator_core(), host, mode, within_ms);
    coordinator_write_down(NULL);
    if (chance(85))
        call_after(blow->duration_ms, undrain, blow->machine);
}

static void forget(const struct blow *blow) {
    struct machine *machine = blow->machine;
    struct host *host = host_of(machine);
    struct muster_error err;
    if (!host || machine->session || core_forget(coordinator_core(), host, &err) < 0)
        return;
    vouch_for(machine);
    machine->drain = DRAIN_NONE;
    FOR_EACH (struct workload, workload, world.workloads)
        workload->banned_until_ms[machine_index(machine)] = 0;
    coordinator_write_down(NULL);
}

static void relist(void *self) {
    struct machine *machine = self;
    if (!coordinator_is_up()) {
        call_after(RETRY_MS, relist, machine);
        return;
    }
    TRACE("discovery", "lists %s in full", machine->name);
    machine->is_unlisted = false;
    machine->slot_cap = -1;
    machine_trouble(machine, 0);
    coordinator_list_hosts();
}

static void unlist(const struct blow *blow) {
    if (!world.coordinator.settings.has_discovery)
        return;
    if (chance(50)) {
        blow->machine->slot_cap = roll(0, 2);
    } else {
        blow->machine->is_unlisted = true;
        vouch_for(blow->machine);
    }
    coordinator_list_hosts();
    call_after(blow->duration_ms, relist, blow->machine);
}

enum target { THE_POOL, A_HOST, AN_AGENT, A_RANK, A_JOB };

static const struct fault {
    const char *name;
    void (*strike)(const struct blow *blow);
    enum target target;
    bool is_command;
} faults[] = {
    {"coordinator crashes", crash_coordinator, THE_POOL}, /* First, as it gets extra turns. */
    {"slow link", slow_link, A_HOST},
    {"broken link", break_link, AN_AGENT},
    {"host cut off from the coordinator", cut_off, A_HOST},
    {"one-way loss", cut_one_way, A_HOST},
    {"host cut off from all", isolate, A_HOST},
    {"coordinator cut off", cut_off_coordinator, THE_POOL},
    {"coordinator frozen", freeze_coordinator, THE_POOL},
    {"agent frozen", freeze_agent, A_HOST},
    {"host frozen", freeze_host, A_HOST},
    {"agent killed", kill_agent, AN_AGENT},
    {"power cut", cut_power, AN_AGENT},
    {"agent terminated", terminate_agent, AN_AGENT},
    {"host preempted", preempt_host, AN_AGENT},
    {"health check fails", sicken, A_HOST},
    {"driver stuck", wedge_driver, A_HOST},
    {"no memory to spawn", exhaust_memory, A_HOST},
    {"GPU fault", break_gpu, AN_AGENT},
    {"rank raises", raise_error, A_RANK},
    {"rank crashes", crash_rank, A_RANK},
    {"rank finishes early", finish_early, A_RANK},
    {"rank joins again unasked", rejoin_unasked, A_RANK},
    {"rank hangs", hang_rank, A_RANK},
    {"reset hook fails", fail_hook, A_RANK},
    {"submit", submit, THE_POOL, true},
    {"cancel", cancel, A_JOB, true},
    {"scale", scale, A_JOB, true},
    {"drain", drain, A_HOST, true},
    {"forget", forget, A_HOST, true},
    {"listing shrinks", unlist, A_HOST, true},
};

/* Fills in the target, and returns its name; or NULL if there is none to be had. */
static const char *aim(const struct fault *fault, struct blow *blow) {
    static char job_name[16];
    struct machine *machine = blow->machine = &world.machines[roll(0, world.machine_count - 1)];
    if ((fault->is_command && !coordinator_is_up()) ||
        (fault->target == AN_AGENT && (!machine->agent || actor_is_frozen(&machine->agent_actor))))
        return NULL;
    switch (fault->target) {
    case THE_POOL:
        return "the pool";
    case A_JOB:
        blow->workload = workload_of(roll(1, (int)world.workloads->len));
        g_snprintf(job_name, sizeof job_name, "job %u", blow->workload->id);
        return job_name;
    case A_RANK:
        if (machine->processes->len == 0 || actor_is_frozen(&machine->processes_actor))
            return NULL;
        blow->process = machine->processes->pdata[roll(0, (int)machine->processes->len - 1)];
        blow->workload = blow->process->workload;
        blow->workload->faults++;
        blow->workload->struck_ms = machine->struck_ms = engine.now_ms;
        return blow->process->name;
    default:
        if (fault->strike != exhaust_memory)
            machine_trouble(machine, blow->duration_ms);
        return machine->name;
    }
}

static struct storm {
    GPtrArray *faults;
    int blows_left;
    struct timer timer;
    int cue; /* The kind of order that brings the next blow forward, or -1. */
} storm;

static void on_blow_due(void *unused) {
    const struct fault *fault = storm.faults->pdata[roll(0, (int)storm.faults->len - 1)];
    struct blow blow = {.duration_ms = roll_duration(LONGEST_MS)};
    const char *target = aim(fault, &blow);
    storm.cue = -1;
    if (target) {
        TRACE(fault->is_command ? "operator" : "FAULT", "%s: %s (%s)", fault->name, target,
              duration_format(blow.duration_ms).text);
        tally("faults and commands");
        world.mended_ms = MAX(world.mended_ms, engine.now_ms + blow.duration_ms);
        fault->strike(&blow);
    }
    if (--storm.blows_left == 0) {
        calm_begin();
    } else if (chance(30)) {
        storm.cue = roll(ACTION_PREPARE, ACTION_INVITE);
        timer_after(&storm.timer, roll(1, 20 * SECOND_MS));
    } else {
        timer_after(&storm.timer, roll_duration(chance(30) ? 300 : 15 * SECOND_MS));
    }
}

void faults_cue(enum action_kind kind) {
    if (storm.cue != (int)kind)
        return;
    storm.cue = -1;
    timer_after(&storm.timer, roll(0, 2 * (int)world.latency_ms));
}

bool faults_may_crash_coordinator(void) {
    return storm.blows_left > 0 && g_ptr_array_find(storm.faults, &faults[0], NULL);
}

void faults_begin(void) {
    storm = (struct storm){list_new(), roll(1, 40), {on_blow_due}, -1};
    for (int kinds = roll(1, 12); kinds > 0; kinds--)
        g_ptr_array_add(storm.faults, (void *)&faults[roll(0, G_N_ELEMENTS(faults) - 1)]);
    if (chance(25))
        g_ptr_array_add(storm.faults, (void *)&faults[0]);
    timer_after(&storm.timer, roll(1, 10 * SECOND_MS));
}
