/* Jobs of random habits and policies. */
#include <signal.h>

#include "coordinator/core/explain.h"
#include "tests/sim/world.h"

static void choose_size(struct job_policy *policy) {
    struct muster_error err;
    policy->whole_hosts = chance(20);
    int most = policy->whole_hosts ? world.machine_count : world.machine_count * 2;
    do {
        policy->multiple_of = chance(80) ? 1 : 2;
        policy->min = roll(1, chance(70) ? (most + 1) / 2 : most + 1);
        policy->max = chance(25) ? UNLIMITED : policy->min + (chance(30) ? 0 : roll(1, most));
    } while (job_policy_check(policy, &err) < 0);
}

static void choose_policy(struct job_policy *policy) {
    static char *none[] = {NULL}, *required[] = {"rack=1", NULL}, *same[] = {"rack", NULL};
    policy->cpus_per_rank = chance(85) ? 1 : 2;
    policy->gpus_per_rank = chance(10) ? 2 : roll(-1, 1);
    policy->required_labels = chance(10) ? required : none;
    policy->same_labels = chance(10) ? same : none;
    policy->reset_limit = chance(80) ? UNLIMITED : roll(0, 5);
    policy->max_failures = chance(50) ? 100 : roll(0, 3);
    policy->fatal_exit_code = chance(20) ? 42 : 0;
    policy->elastic_timeout_ms = chance(70) ? NEVER : roll_duration(MINUTE_MS);
    policy->settle_ms = roll(0, 2) * SECOND_MS;
    policy->grace_ms = chance(10) ? 0 : roll(1, 15) * SECOND_MS;
    policy->notice_signal = chance(80) ? SIGTERM : SIGUSR1;
    policy->grow = chance(75) ? GROW_NOW : roll(GROW_NEVER, GROW_AFTER_WRITE);
    policy->blacklist_after = roll(0, 2);
    policy->cooldown_min_ms = roll(1, 5) * SECOND_MS;
    policy->cooldown_max_ms = policy->cooldown_min_ms * roll(1, 6);
    policy->hang_timeout_ms = chance(30) ? roll(4, 15) * SECOND_MS : 0;
    policy->silence_timeout_ms = chance(15) ? roll(5, 20) * SECOND_MS : 0;
    policy->startup_timeout_ms = 20 * SECOND_MS;
    policy->priority = chance(70) ? 0 : roll(-1, 1);
    policy->is_preemptible = chance(40);
    policy->preloads = chance(25);
    policy->time_limit_ms = chance(90) ? 0 : roll(1, 90) * SECOND_MS;
    choose_size(policy);
}

static void trace_submission(const struct workload *workload) {
    const struct job_policy *policy = &workload->policy;
    g_autofree char *range = explain_range(policy);
    trace_line("operator",
               "submits job %u: %s, %s by %d, %d CPUs and %d GPUs each, grace %s, grow mode %d, "
               "reset limit %d, priority %d%s%s%s%s",
               workload->id, workload->is_in_place ? "in place" : "cold", range,
               policy->multiple_of, policy->cpus_per_rank, policy->gpus_per_rank,
               duration_format(policy->grace_ms).text, policy->grow, policy->reset_limit,
               policy->priority, policy->is_preemptible ? ", preemptible" : "",
               policy->preloads ? ", preloaded" : "", *policy->required_labels ? ", in rack 1" : "",
               *policy->same_labels ? ", in one rack" : "");
}

void workload_submit(void) {
    if (world.workloads->len == JOBS_MAX)
        return;
    struct workload *workload = engine_alloc(sizeof *workload);
    g_ptr_array_add(world.workloads, workload);
    workload->id = world.workloads->len;
    workload->groups = list_new();
    workload->is_in_place = chance(60);
    workload->keeps_home_ranks = workload->is_in_place && chance(50);
    workload->sees_peers_go = chance(60);
    workload->habit = roll(NOTICE_KILLS, NOTICE_IS_IGNORED);
    workload->import_ms = roll(20, 4000);
    workload->step_ms = roll(200, 1000);
    workload->last_step = chance(70) ? INT32_MAX : roll(1, 60);
    workload->missing_on = chance(92) ? 0 : roll(1, (1 << world.machine_count) - 1);
    choose_policy(&workload->policy);
    workload->submitted = workload->policy;
    if (engine.is_tracing)
        trace_submission(workload);
    core_submit(coordinator_core(), workload->id, workload->id, &workload->policy);
    journal_commit(workload);
}

void workload_fail_to_spawn(struct workload *workload, struct machine *machine) {
    workload->struck_ms = engine.now_ms;
    if (is_before(machine->forkless_until_ms))
        machine_trouble(machine, 0);
}

void workload_count_reset(struct workload *workload, const struct generation *past) {
    bool is_free = past->stop_is_free && workload->policy.is_preemptible;
    FOR_EACH (struct member, member, past->members)
        for (int i = 0; i < member->size; i++)
            is_free |= member->ranks[i].state == RANK_NOT_SPAWNED;
    workload->free_resets += is_free;
}

struct workload *workload_of(uint64_t key) {
    return world.workloads->pdata[key - 1];
}

struct job *workload_job(const struct workload *workload) {
    return world.coordinator.core ? core_find_job(world.coordinator.core, workload->id) : NULL;
}

static int room_on(const struct workload *workload, const struct machine *machine) {
    const struct job_policy *policy = &workload->policy;
    if (!machine->agent || machine->drain || machine->is_unlisted ||
        workload->missing_on >> machine_index(machine) & 1 ||
        (*policy->required_labels && !g_str_equal(*policy->required_labels, *machine->labels)))
        return 0;
    int gpus = 0, gpus_per_rank = workload_job(workload)->policy.gpus_per_rank;
    for (int i = 0; i < machine->gpu_count; i++)
        gpus += !machine->gpu_is_faulty[i];
    int ranks = machine->cpus / policy->cpus_per_rank;
    if (gpus_per_rank > 0)
        ranks = MIN(ranks, gpus / gpus_per_rank);
    if (machine->slot_cap >= 0)
        ranks = MIN(ranks, machine->slot_cap);
    return policy->whole_hosts ? ranks > 0 : ranks;
}

int workload_room(const struct workload *workload) {
    const struct job_policy *policy = &workload->policy;
    int racks[2] = {0};
    FOR_EACH_MACHINE (machine)
        racks[g_str_equal(*machine->labels, "rack=2")] += room_on(workload, machine);
    int room = *policy->same_labels ? MAX(racks[0], racks[1]) : racks[0] + racks[1];
    room = MIN(room, policy->max);
    return room - room % policy->multiple_of;
}
