/* A host: its hardware, its real agent, and whatever starts that again. */
#include <signal.h>

#include "compat/horovod/agent/adapter.h"
#include "tests/sim/seams/seams.h"

static void kill_trainers(void *self) {
    struct machine *machine = self;
    FOR_EACH (struct trainer, trainer, machine->trainers)
        trainer_kill(trainer);
}

static void end_agent(struct machine *machine, bool is_killed, int64_t down_ms) {
    loop_enter(machine->loop);
    machine->loop->is_killed = is_killed;
    machine->loop->on_exit = NULL;
    agent_free(g_steal_pointer(&machine->agent));
    alarm_stop(&machine->keepers);
    alarm_stop(&machine->lease_end);
    kill_trainers(machine);
    machine->node_job = NULL;
    /* It may not have been written yet. */
    FOR_EACH (struct workload, workload, world.workloads)
        if (workload->outcome_keeper == machine && is_killed &&
            is_before(MAX(workload->outcome_kept_ms, machine->agent_actor.frozen_until_ms) +
                      SECOND_MS))
            workload->outcome_keeper = NULL;
    exit_notifier_consider(machine);
    machine_trouble(machine, down_ms);
    alarm_after(&machine->boot, down_ms);
}

static void on_agent_exit(void *self) {
    struct machine *machine = self;
    const char *failure = agent_failure(machine->agent);
    TRACE(machine->name, "exits: %s", failure ?: "as planned");
    bool is_late = failure && machine->is_node && strstr(failure, "comes too late");
    machine->is_retired |= is_late;
    /* A coordinator that cannot write refuses to open a node's job. */
    REQUIRE(!failure || machine->has_had_namesake || is_late ||
                (machine->is_node && world.head.full_disk_until_ms),
            "the agent of %s gives up: %s", machine->name, failure);
    REQUIRE(failure || machine->is_node || machine->is_terminated, "the agent of %s exits unasked",
            machine->name);
    end_agent(machine, false, roll_duration(20 * SECOND_MS));
}

static void on_boot(void *self) {
    struct machine *machine = self;
    if (machine->is_retired)
        return;
    /* A new agent waits for the lock that the keepers of the old one hold. */
    if (machine->trainers->len > 0) {
        alarm_after(&machine->boot, 200);
        return;
    }
    TRACE(machine->name, "starts an agent");
    machine->is_terminated = false;
    loop_enter(machine->loop = loop_new(machine->name, machine, &machine->agent_actor));
    machine->loop->on_exit = on_agent_exit;
    struct muster_error err;
    machine->agent = agent_new(machine->loop, &machine->options, &err);
    REQUIRE(machine->agent, "the agent of %s cannot start: %s", machine->name, err.message);
}

/* By the messages that reached the agent, whatever it made of them. */
static void on_lease_end(void *self) {
    struct machine *machine = self;
    TRACE(machine->name, "is within a grace of the end of its lease");
    tally("lease ended");
    machine_trouble(machine, GRACE_MAX_MS + SECOND_MS);
    upset_jobs(GRACE_MAX_MS + SECOND_MS);
}

void machine_init(struct machine *machine, int index, bool is_node) {
    static char *const racks[] = {"rack=1", "rack=2"};
    *machine = (struct machine){
        .is_node = is_node,
        .trainers = list_new(),
        .boot = {on_boot, machine},
        .keepers = {kill_trainers, machine},
        .lease_end = {on_lease_end, machine},
        .slot_cap = -1,
    };
    machine->labels[0] = racks[chance(30)];
    machine->cpus = roll(1, SLOTS_MAX);
    machine->gpu_count = !is_node && chance(75) ? roll(1, SLOTS_MAX) : 0;
    g_snprintf(machine->name, sizeof machine->name, "%c", 'a' + index);
    g_snprintf(machine->address, sizeof machine->address, "192.0.2.%d", index + 1);
    g_snprintf(machine->state_dir, sizeof machine->state_dir, "/%s", machine->name);
    machine->options = (struct agent_options){
        .token = "",
        .name = machine->name,
        .state_dir = machine->state_dir,
        .slots = -1,
        .labels = machine->labels,
        .adapter = &horovod_adapter,
        .health_check = !is_node && chance(30) ? "health" : NULL,
        .health_timeout_ms = MINUTE_MS,
        .health_interval_ms = 5 * SECOND_MS,
        .preemption_check = !is_node && chance(30) ? "preemption" : NULL,
        .preemption_interval_ms = 5 * SECOND_MS,
    };
    if (is_node)
        node_configure(machine);
    TRACE(machine->name, "has %d CPUs and %d GPUs, in %s%s", machine->cpus, machine->gpu_count,
          machine->labels[0], is_node ? ", and is a node" : "");
    alarm_after(&machine->boot, roll_duration(chance(75) ? 100 : 20 * SECOND_MS));
}

struct machine *machine_named(const char *name) {
    return &world.machines[name[0] - 'a'];
}

void machine_cut_off(struct machine *machine, int64_t duration_ms) {
    machine->mute_until_ms = MAX(machine->mute_until_ms, engine.now_ms + duration_ms);
    machine->deaf_until_ms = MAX(machine->deaf_until_ms, engine.now_ms + duration_ms);
}

void machine_trouble(struct machine *machine, int64_t duration_ms) {
    /* It takes a while for both sides to have heard that it is over. */
    int64_t until_ms = MAX(engine.now_ms + duration_ms, world.head.away_until_ms) +
                       world.head.options.host_timeout_ms;
    machine->troubled_until_ms = MAX(machine->troubled_until_ms, until_ms);
    world.mended_ms = MAX(world.mended_ms, until_ms);
}

void machine_remove_trainer(struct machine *machine, struct trainer *trainer) {
    g_ptr_array_remove(machine->trainers, trainer);
    exit_notifier_consider(machine);
}

void machine_kill_agent(struct machine *machine, int64_t down_ms) {
    end_agent(machine, true, down_ms);
}

void machine_lose_power(struct machine *machine, int64_t down_ms) {
    machine_cut_off(machine, down_ms);
    machine->incarnation = machine->preempted_ms = 0;
    while (machine->trainers->len > 0)
        trainer_vanish(machine->trainers->pdata[0]);
    end_agent(machine, true, down_ms);
}

void machine_end(struct machine *machine) {
    machine->incarnation = 0;
    if (machine->agent)
        end_agent(machine, true, 0);
}
