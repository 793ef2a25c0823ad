/* A coordinator comes back with a journal that is empty, older, or lacks what a full disk refused.
 *
 * It can only make up for that from agents that it hears, so this strikes while all are in touch,
 * and other faults spare the hosts until they have dialled again. */
#include "tests/sim/seams/seams.h"

static bool is_in_touch(const struct machine *machine) {
    return machine->agent && !machine->has_command && !machine->preempted_ms &&
           !is_before(machine->troubled_until_ms);
}

/* A command is the operator's to repeat, and an outcome that no agent has is lost. Nodes exit
 * with their job. */
static bool agents_know(const struct workload *workload) {
    const struct job *job = workload_job(workload);
    const struct group *group = workload_last_group(workload);
    if (workload->has_command)
        return false;
    if (job && job->outcome)
        return workload->is_done && workload->outcome_keeper && !*workload->spec.rendezvous;
    return !job || !group || group->is_received;
}

bool state_may_be_lost(void) {
    FOR_EACH_MACHINE (machine)
        if (!is_in_touch(machine))
            return false;
    FOR_EACH (struct workload, workload, world.workloads)
        if (!head_is_up() || !agents_know(workload))
            return false;
    return head_is_up();
}

static bool has_rank(const struct workload *workload) {
    FOR_EACH (struct trainer, trainer, world.trainers)
        if (trainer->workload == workload && trainer->group && trainer->state == TRAINER_TRAINING)
            return true;
    return false;
}

static void on_recovered(void *unused) {
    if (!head_is_up() || is_before(world.head.recovered_ms)) {
        call_after(SECOND_MS, on_recovered, NULL);
        return;
    }
    FOR_EACH (struct workload, workload, world.workloads) {
        if (!workload->has_lost_state || workload_job(workload) || workload->is_done)
            continue;
        REQUIRE(!workload->must_be_adopted, "workload %u was running, and is lost",
                workload->number);
        workload->is_done = true;
    }
    /* Their drains are as the journal had them. */
    FOR_EACH_MACHINE (machine)
        if (machine->was_ever_drained)
            operator_order_host(machine, WIRE__HOST_REQUEST__VERB__UNDRAIN, 0);
}

void state_note_loss(int64_t down_ms) {
    struct head *head = &world.head;
    head->recovered_ms = engine.now_ms + down_ms + 2 * head->options.host_timeout_ms;
    world.mended_ms = MAX(world.mended_ms, head->recovered_ms + 2 * SECOND_MS);
    FOR_EACH (struct workload, workload, world.workloads) {
        workload->has_lost_state = true;
        /* Nodes exit when their lease ends. */
        workload->must_be_adopted =
            has_rank(workload) && (!*workload->spec.rendezvous || down_ms < 5 * SECOND_MS);
        memset(workload->banned_until_ms, 0, sizeof workload->banned_until_ms);
        /* The journal may have another size, or a blacklist that has been lifted. And a generation
         * that has started only in part is not completed. */
        if (workload_is_starting(workload) || workload->was_ever_scaled || workload->faults > 0)
            trouble_job(workload, head->recovered_ms - engine.now_ms);
    }
    FOR_EACH_MACHINE (machine) {
        machine->drain = UNDRAINED;
        if (machine->was_ever_drained)
            machine_trouble(machine, head->recovered_ms - engine.now_ms);
    }
    call_after(head->recovered_ms - engine.now_ms, on_recovered, NULL);
}
