/* The collectives of one generation. They need every rank, and have no time-out of their own, so
 * ranks that nobody releases wait for ever. */
#include "tests/sim/seams/seams.h"

struct group *group_find(const struct workload *workload, int generation) {
    FOR_EACH (struct group, group, workload->groups)
        if (group->generation == generation)
            return group;
    return NULL;
}

static struct trainer *rank_in(const struct group *group, int rank) {
    struct trainer *trainer = group->ranks[rank];
    return trainer && trainer->group == group ? trainer : NULL;
}

bool group_can_step(const struct group *group) {
    for (int rank = 0; rank < group->size; rank++) {
        const struct trainer *trainer = rank_in(group, rank);
        if (!trainer || trainer->state != TRAINER_TRAINING)
            return false;
    }
    return group->is_connected || store_is_open(group->store);
}

static bool is_held_up(const struct group *group) {
    for (int rank = 0; rank < group->size; rank++) {
        const struct machine *machine = group->machines[rank];
        if (group->ranks[rank]->hang || actor_is_frozen(&machine->trainers_actor) ||
            (is_before(machine->isolated_until_ms) &&
             group->machines[0] != group->machines[group->size - 1]))
            return true;
    }
    return false;
}

static void step(struct group *group) {
    struct workload *workload = group->workload;
    if (!group->is_connected) {
        TRACE("ranks", "of workload %u take their first step in generation %d", workload->number,
              group->generation);
        check_first_step(group);
        tally(group->ranks[0]->has_stepped ? "resumed in place" : "started cold");
    }
    group->is_connected = true;
    group->steps++;
    workload->steps++;
    workload->stepped_ms = engine.now_ms;
    if (workload->commits_to_memory)
        commits_step(group);
    bool leaves = false, has_straggler = false;
    for (int rank = 0; rank < group->size; rank++) {
        leaves |= group->ranks[rank]->is_invited;
        has_straggler |= is_before(group->machines[rank]->straggles_until_ms);
    }
    for (int rank = 0; rank < group->size && has_straggler; rank++)
        if (!is_before(group->machines[rank]->straggles_until_ms))
            group->ranks[rank]->waited_ms += workload->step_ms / 3;
    for (int rank = 0; rank < group->size; rank++)
        trainer_complete_step(group->ranks[rank], workload->steps >= workload->last_step, leaves);
}

static void on_step(void *self) {
    struct group *group = self;
    if (group_can_step(group) && !is_held_up(group))
        step(group);
    for (int rank = 0; rank < group->size; rank++) {
        struct trainer *trainer = rank_in(group, rank);
        if (trainer && !group->is_connected && !store_is_open(group->store))
            trainer_lose_peer(trainer);
        if (trainer && !group->step.is_set)
            alarm_after(&group->step, group->workload->step_ms);
    }
}

struct group *group_new(struct workload *workload, int generation, int size) {
    struct group *group = engine_alloc(sizeof *group);
    *group = (struct group){workload,
                            generation,
                            size,
                            .started_ms = engine.now_ms,
                            .coordinator_life = world.head.life,
                            .step = {on_step, group}};
    g_ptr_array_add(workload->groups, group);
    return group;
}

void group_enter(struct trainer *trainer, char **variables) {
    struct group *group =
        group_find(trainer->workload, variable_number(variables, "MUSTER_GENERATION"));
    int rank = variable_number(variables, "RANK");
    if (!group || rank < 0 || rank >= group->size || group->machines[rank] != trainer->machine ||
        variable_number(variables, "WORLD_SIZE") != group->size) {
        violate("%s runs as a rank that its host was not given", trainer->name);
        return;
    }
    const struct store_service *store = store_at(g_environ_getenv(variables, "MASTER_ADDR"),
                                                 variable_number(variables, "MASTER_PORT"));
    REQUIRE(store && (!group->store || store == group->store), "%s is sent to the wrong store",
            trainer->name);
    group->store = store;
    TRACE(trainer->name, "is rank %d of %d in generation %d of workload %u", rank, group->size,
          group->generation, group->workload->number);
    REQUIRE(!group->ranks[rank], "%s is the second to be rank %d of generation %d", trainer->name,
            rank, group->generation);
    group->ranks[rank] = trainer;
    trainer->group = group;
    trainer->rank = rank;
    trainer->holds_slot = true;
    check_machine(trainer->machine);
    if (!group->step.is_set)
        alarm_after(&group->step, roll_duration(group->workload->step_ms));
}

void group_leave(struct trainer *trainer, bool is_seen) {
    struct group *group = g_steal_pointer(&trainer->group);
    if (!group || !is_seen || !group->is_connected || !group->workload->sees_peers_go ||
        is_before(trainer->machine->isolated_until_ms))
        return;
    for (int rank = 0; rank < group->size; rank++)
        if (rank_in(group, rank))
            trainer_lose_peer(group->ranks[rank]);
}
