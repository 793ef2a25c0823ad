/* The collectives of one generation. They need every rank, and have no time-out of their own, so
 * ranks that nobody releases wait for ever. */
#include "tests/sim/world.h"

struct group *group_find(const struct workload *workload, int generation) {
    FOR_EACH (struct group, group, workload->groups)
        if (group->generation == generation)
            return group;
    return NULL;
}

static struct process *rank_in(const struct group *group, int rank) {
    struct process *process = group->ranks[rank];
    return process && process->group == group ? process : NULL;
}

bool group_can_step(const struct group *group) {
    for (int rank = 0; rank < group->size; rank++) {
        const struct process *process = rank_in(group, rank);
        if (!process || process->state != PROCESS_TRAINING)
            return false;
    }
    return group->is_connected || !group->store_has_closed;
}

static bool is_held_up(const struct group *group) {
    for (int rank = 0; rank < group->size; rank++) {
        const struct machine *machine = group->machines[rank];
        if (group->ranks[rank]->hang || actor_is_frozen(&machine->processes_actor) ||
            (is_before(machine->isolated_until_ms) &&
             group->machines[0] != group->machines[group->size - 1]))
            return true;
    }
    return false;
}

static void print_a_line(struct group *group) {
    const struct process *process = group->ranks[0];
    if (!process->resident || !group->workload->policy.silence_timeout_ms ||
        actor_is_frozen(&process->machine->agent_actor))
        return;
    process->tenant->unheard_output = group;
    report_output(process->tenant);
}

static void step(struct group *group) {
    struct workload *workload = group->workload;
    if (!group->is_connected) {
        TRACE("ranks", "of job %u take their first step in generation %d", workload->id,
              group->generation);
        check_first_step(group);
        tally(group->ranks[0]->has_stepped ? "resumed in place" : "started cold");
    }
    group->is_connected = true;
    group->steps++;
    workload->steps++;
    workload->stepped_ms = engine.now_ms;
    print_a_line(group);
    bool leaves = false;
    for (int rank = 0; rank < group->size; rank++)
        leaves |= group->ranks[rank]->is_invited;
    for (int rank = 0; rank < group->size; rank++)
        process_complete_step(group->ranks[rank], workload->steps >= workload->last_step, leaves);
}

static void on_step(void *self) {
    struct group *group = self;
    if (group_can_step(group) && !is_held_up(group))
        step(group);
    for (int rank = 0; rank < group->size; rank++) {
        struct process *process = rank_in(group, rank);
        if (process && !group->is_connected && group->store_has_closed)
            process_lose_peer(process);
        if (process && !group->step.is_set)
            timer_after(&group->step, group->workload->step_ms);
    }
}

struct group *group_new(struct workload *workload, int generation, int size) {
    struct group *group = engine_alloc(sizeof *group);
    *group = (struct group){workload,
                            generation,
                            size,
                            .started_ms = engine.now_ms,
                            .coordinator_life = world.coordinator.life,
                            .step = {on_step, group}};
    g_ptr_array_add(workload->groups, group);
    return group;
}

void group_enter(struct group *group, int rank, struct process *process) {
    if (!group || rank >= group->size || group->machines[rank] != process->machine) {
        violate("%s runs as a rank that its host was not given", process->name);
        return;
    }
    TRACE(process->name, "is rank %d of %d in generation %d of job %u", rank, group->size,
          group->generation, group->workload->id);
    REQUIRE(!group->ranks[rank], "%s is the second to be rank %d of generation %d", process->name,
            rank, group->generation);
    group->ranks[rank] = process;
    process->group = group;
    process->rank = rank;
    if (!group->step.is_set)
        timer_after(&group->step, roll_duration(group->workload->step_ms));
}

void group_leave(struct process *process, bool is_seen) {
    struct group *group = g_steal_pointer(&process->group);
    if (!group || !is_seen || !group->is_connected || !group->workload->sees_peers_go ||
        is_before(process->machine->isolated_until_ms))
        return;
    for (int rank = 0; rank < group->size; rank++)
        if (rank_in(group, rank))
            process_lose_peer(group->ranks[rank]);
}
