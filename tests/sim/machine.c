/* A host: its hardware, its keepers and witness, and whatever starts its agent again. */
#include "tests/sim/world.h"

/* The witness gives up on a coordinator that it cannot reach for this long. */
#define WITNESS_PATIENCE_MS (5 * SECOND_MS)

static void on_boot(void *self) {
    struct machine *machine = self;
    if (machine->is_retired)
        return;
    /* A new agent waits for the lock that the keepers of the old one hold. */
    if (machine->processes->len > 0)
        timer_after(&machine->boot, 200);
    else
        machine->agent = agent_new(machine);
}

static void kill_all(void *self) {
    struct machine *machine = self;
    FOR_EACH (struct process, process, machine->processes)
        process_kill(process);
}

void machine_init(struct machine *machine, int index) {
    static char *const racks[] = {"rack=1", "rack=2"};
    *machine = (struct machine){
        .processes = list_new(),
        .boot = {on_boot, machine},
        .keepers = {kill_all, machine},
        .slot_cap = -1,
    };
    machine->labels[0] = racks[chance(30)];
    machine->cpus = roll(1, SLOTS_MAX);
    machine->gpu_count = chance(75) ? roll(1, SLOTS_MAX) : 0;
    machine->checks_health = chance(30);
    g_snprintf(machine->name, sizeof machine->name, "%c", 'a' + index);
    g_snprintf(machine->address, sizeof machine->address, "192.0.2.%d", index + 1);
    for (int i = 0; i < machine->gpu_count; i++)
        g_snprintf(machine->gpu_ids[i], sizeof machine->gpu_ids[i], "%d", i);
    TRACE(machine->name, "has %d CPUs and %d GPUs, in %s", machine->cpus, machine->gpu_count,
          machine->labels[0]);
    timer_after(&machine->boot, roll_duration(chance(75) ? 100 : 20 * SECOND_MS));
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
    int64_t until_ms = MAX(engine.now_ms + duration_ms, world.coordinator.away_until_ms) +
                       world.coordinator.settings.host_timeout_ms;
    machine->troubled_until_ms = MAX(machine->troubled_until_ms, until_ms);
    world.mended_ms = MAX(world.mended_ms, until_ms);
}

static void testify(struct machine *machine) {
    if (!machine->unmourned || machine->processes->len > 0)
        return;
    if (MAX(machine->mute_until_ms, machine->deaf_until_ms) < engine.now_ms + WITNESS_PATIENCE_MS) {
        struct link *link = link_new(machine);
        link_send_up(link, (struct message){MESSAGE_HANDSHAKE});
        link_send_up(link, (struct message){MESSAGE_FAREWELL, .key = machine->unmourned});
    }
    machine->unmourned = 0;
}

void machine_bury(struct machine *machine, struct process *process) {
    g_ptr_array_remove(machine->processes, process);
    testify(machine);
}

void machine_lose_agent(struct machine *machine, bool has_witness, int64_t down_ms) {
    machine->unmourned = has_witness ? machine->agent->incarnation : 0;
    agent_end(g_steal_pointer(&machine->agent));
    timer_stop(&machine->keepers);
    kill_all(machine);
    testify(machine);
    machine_trouble(machine, down_ms);
    timer_after(&machine->boot, down_ms);
}

void machine_lose_power(struct machine *machine, int64_t down_ms) {
    machine_cut_off(machine, down_ms);
    machine->unmourned = 0;
    while (machine->processes->len > 0)
        process_vanish(machine->processes->pdata[0]);
    machine_lose_agent(machine, false, down_ms);
}
