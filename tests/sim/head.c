/* The head node: runs the real coordinator, and lets the checks see each round of its decisions. */
#include "tests/sim/seams/seams.h"

/* The linker sends the coordinator's calls of these two here. */
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
int64_t __real_core_advance(struct core *core);
int64_t __wrap_core_advance(struct core *core);
const struct changes *__real_core_begin_commit(struct core *core);
const struct changes *__wrap_core_begin_commit(struct core *core);

const struct changes *__wrap_core_begin_commit(struct core *core) {
    if (running_loop->standby)
        running_loop->standby->commit_began_ms = engine.now_ms;
    return __real_core_begin_commit(core);
}

int64_t __wrap_core_advance(struct core *core) {
    int64_t wake_ms = __real_core_advance(core);
    if (running_loop->is_killed)
        return wake_ms;
    if (running_loop->standby != world.etcd.elected) {
        violate("%s decides, though it no longer leads", running_loop->name);
        return wake_ms;
    }
    world.head.core = core;
    check_core();
    world.head.is_new = false;
    return wake_ms;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

bool head_is_up(void) {
    return world.head.core && !actor_is_frozen(&world.head.actor);
}

static void check_culprit(const Wire__Event *event) {
    const struct machine *machine = machine_named(event->culprit->host);
    if (g_str_equal(event->kind, "straggler"))
        REQUIRE(machine->straggles_until_ms, "%s is no straggler", machine->name);
    if (g_str_equal(event->kind, "stalled") && strstr(event->text, ", since") &&
        !strstr(event->text, "look alike"))
        REQUIRE(machine->struck_ms || machine->troubled_until_ms || world.upset_until_ms,
                "%s has held up nobody: %s", machine->name, event->text);
    if (*event->culprit->stack)
        tally("stalled, with a stack");
}

static void on_event(const Wire__Event *event, void *unused) {
    tally(g_intern_string(event->kind));
    if (g_str_equal(event->kind, "bad_link"))
        check_bad_link(event);
    engine.digest += g_str_hash(event->text);
    if (event->culprit)
        check_culprit(event);
}

static void on_failure(void *unused) {
    violate("the coordinator gives up: %s", coordinator_failure(world.head.coordinator));
}

void head_begin_life(void) {
    struct head *head = &world.head;
    head->life++;
    head->started_ms = engine.now_ms;
    head->is_new = true;
}

void head_start(void) {
    struct head *head = &world.head;
    head->options.on_event = on_event;
    if (world.standby_count > 0) {
        standbys_begin();
        return;
    }
    head_begin_life();
    loop_enter(head->loop = loop_new("coordinator", NULL, &head->actor));
    head->loop->on_exit = on_failure;
    struct muster_error err;
    if (coordinator_new(head->loop, &head->options, &head->coordinator, &err) < 0)
        violate("the coordinator cannot start: %s", err.message);
}

static void on_restart(void *unused) {
    TRACE("coordinator", "starts again");
    head_start();
}

/* What was decided but is neither saved nor sent may leave no trace. */
static void allow_for_loss(struct workload *workload) {
    while (workload->groups->len > 0 && !workload_last_group(workload)->is_sent)
        g_ptr_array_remove_index(workload->groups, workload->groups->len - 1);
    FOR_EACH_MACHINE (machine) {
        int i = machine_index(machine);
        if (workload->banned_ms[i] < world.head.saved_ms || !workload->banned_until_ms[i])
            continue;
        workload->banned_until_ms[i] = 0;
        machine_trouble(machine, 0); /* The orders that it led to may be on their way still. */
    }
}

void head_note_loss(void) {
    FOR_EACH (struct workload, workload, world.workloads)
        allow_for_loss(workload);
}

static void stop(bool is_killed) {
    struct head *head = &world.head;
    loop_enter(head->loop);
    head->loop->is_killed = is_killed;
    coordinator_free(g_steal_pointer(&head->coordinator));
    head->core = NULL;
}

void head_restart(int64_t down_ms, bool is_killed) {
    stop(is_killed);
    actor_thaw(&world.head.actor);
    head_note_loss();
    call_after(down_ms, on_restart, NULL);
}

void head_end(void) {
    if (world.standby_count > 0)
        standbys_end();
    else
        stop(true);
}
