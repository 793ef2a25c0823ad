/* Jobs of random habits and policies. */
#include <signal.h>

#include "coordinator/api/job_spec.h"
#include "tests/sim/seams/seams.h"

static void choose_size(Wire__JobSpec *spec) {
    struct muster_error err;
    int most = spec->whole_hosts ? world.machine_count : world.machine_count * 2;
    do {
        spec->multiple_of = *spec->rendezvous || chance(80) ? 1 : 2;
        spec->min = roll(1, chance(70) ? (most + 1) / 2 : most + 1);
        spec->max = chance(25) ? UNLIMITED : spec->min + (chance(30) ? 0 : roll(1, most));
    } while (job_spec_check(spec, &err) < 0);
}

/* What `muster torchrun` has flags for. */
static void choose_limits(Wire__JobSpec *spec) {
    spec->cpus_per_rank = 1;
    spec->reset_limit = chance(80) ? UNLIMITED : roll(0, 5);
    spec->max_failures = chance(50) ? 100 : roll(0, 3);
    spec->fatal_exit_code = chance(20) ? 42 : 0;
    spec->elastic_timeout = chance(70) ? NEVER : roll_duration(MINUTE_MS);
    spec->settle = roll(0, 2) * SECOND_MS;
    spec->grace = chance(10) ? 0 : roll(1, GRACE_MAX_MS / SECOND_MS) * SECOND_MS;
    spec->grace_holds_after_failure = spec->grace > FAILURE_GRACE_MS && chance(30);
    spec->notice_signal = SIGTERM;
    spec->cooldown_min = spec->cooldown_max = SECOND_MS;
    if (chance(60)) {
        spec->backoff_min = chance(30) ? -1 : roll_duration(10 * SECOND_MS) + 1;
        spec->backoff_max = MAX(spec->backoff_min, 0) * roll(1, 8);
    }
    spec->hang_timeout = chance(30) ? roll(4, 15) * SECOND_MS : 0;
    spec->startup_timeout = 20 * SECOND_MS;
    spec->preload = chance(25) ? "torch" : "";
    spec->no_preload = !*spec->preload && chance(25);
    spec->no_python_hooks = chance(10);
}

static void choose_policy(Wire__JobSpec *spec) {
    static char *required[] = {"rack=1"}, *same[] = {"rack"}, *topology[] = {"rack", "shelf"};
    spec->whole_hosts = chance(20);
    spec->cpus_per_rank = chance(85) ? 1 : 2;
    spec->gpus_per_rank = chance(10) ? 2 : roll(-1, 1);
    spec->gpus_are_private = chance(50);
    spec->required_labels = required;
    spec->n_required_labels = chance(10);
    spec->same_labels = same;
    spec->n_same_labels = chance(10);
    if (world.has_locality) {
        spec->topology = topology;
        spec->n_topology = roll(0, 2);
        spec->binds_to_numa = chance(40);
    }
    spec->notice_signal = chance(80) ? SIGTERM : SIGUSR1;
    spec->never_grows = chance(12);
    spec->grow_after = !spec->never_grows && chance(14) ? "/checkpoint" : "";
    spec->blacklist_after = roll(0, 2);
    spec->cooldown_min = roll(1, 5) * SECOND_MS;
    spec->cooldown_max = spec->cooldown_min * roll(1, 6);
    spec->silence_timeout = chance(15) ? roll(5, 20) * SECOND_MS : 0;
    spec->priority = chance(70) ? 0 : roll(-1, 1);
    spec->is_preemptible = chance(40);
    spec->replaces_stragglers = chance(80);
    spec->time_limit = chance(90) ? 0 : roll(1, 90) * SECOND_MS;
}

static struct workload *choose_habits(void) {
    struct workload *workload = engine_alloc(sizeof *workload);
    wire__job_spec__init(&workload->spec);
    workload->argv[0] = "train";
    workload->argv[1] = workload->argument;
    workload->spec.argv = workload->argv;
    workload->spec.n_argv = G_N_ELEMENTS(workload->argv);
    workload->library = chance(60) ? &libmuster : NULL;
    workload->keeps_home_ranks = workload->library && chance(50);
    workload->sees_peers_go = chance(60);
    workload->has_optimizer = chance(60);
    workload->commits_to_memory = chance(8);
    workload->habit = roll(NOTICE_KILLS, NOTICE_IS_IGNORED);
    workload->import_ms = roll(20, 4000);
    workload->step_ms = roll(200, 1000);
    workload->steps_per_line = chance(30) ? roll(5, 30) : 0;
    workload->steps_per_write = !workload->library && chance(50) ? roll(10, 40) : 0;
    workload->write_ms = roll(100, 9000);
    workload->last_step = chance(70) ? INT32_MAX : roll(1, 60);
    choose_limits(&workload->spec);
    return workload;
}

static void add(struct workload *workload, uint64_t key) {
    g_ptr_array_add(world.workloads, workload);
    workload->number = world.workloads->len;
    workload->key = key;
    workload->groups = list_new();
    TRACE("workload", "%u recovers %s", workload->number,
          workload->spec.horovod ? "as Horovod does"
          : workload->library ? workload->keeps_home_ranks ? "in place, in home order" : "in place"
                              : "cold");
}

struct workload *workload_for_pool(void) {
    struct workload *workload = choose_habits();
    workload->missing_on = chance(92) ? 0 : roll(1, (1 << world.machine_count) - 1);
    choose_policy(&workload->spec);
    choose_size(&workload->spec);
    if (chance(15)) {
        workload->library = &horovod;
        workload->commits_to_memory = false;
        workload->keeps_home_ranks = false;
        workload->spec.horovod = true;
        workload->spec.hang_timeout = 0;
    }
    add(workload, world.workloads->len + 1);
    g_snprintf(workload->argument, sizeof workload->argument, "%u", workload->number);
    return workload;
}

const struct workload *workload_template_for_nodes(void) {
    struct workload *workload = choose_habits();
    workload->argument[0] = '0';
    workload->spec.rendezvous = "training";
    workload->spec.whole_hosts = true;
    choose_size(&workload->spec);
    return workload;
}

struct workload *workload_open_for_nodes(uint64_t key) {
    struct workload *workload = engine_alloc(sizeof *workload);
    *workload = *world.node_template;
    add(workload, key);
    const struct job *job = workload_job(workload);
    workload->may_be_cancelled = job && job->submitted_ms <= world.node_left_ms;
    return workload;
}

struct workload *workload_of(uint64_t key) {
    FOR_EACH (struct workload, workload, world.workloads)
        if (workload->key == key)
            return workload;
    return NULL;
}

const struct job *workload_job(const struct workload *workload) {
    return world.head.core ? core_find_job(world.head.core, workload->key) : NULL;
}

static int room_on(const struct workload *workload, const struct machine *machine) {
    const Wire__JobSpec *spec = &workload->spec;
    if (!machine->agent || machine->drain || machine->is_unlisted ||
        machine->is_node != (*spec->rendezvous != '\0') ||
        (machine->is_node && machine->node_job != workload) ||
        workload->missing_on >> machine_index(machine) & 1 ||
        (spec->n_required_labels && !g_str_equal(*spec->required_labels, *machine->labels)))
        return 0;
    int gpus = 0, gpus_per_rank = workload_job(workload)->policy.gpus_per_rank;
    for (int i = 0; i < machine->gpu_count; i++)
        gpus += !machine->gpu_is_faulty[i];
    int ranks = machine->cpus / spec->cpus_per_rank;
    if (gpus_per_rank > 0)
        ranks = MIN(ranks, gpus / gpus_per_rank);
    if (machine->slot_cap >= 0)
        ranks = MIN(ranks, machine->slot_cap);
    return spec->whole_hosts ? ranks > 0 : ranks;
}

int workload_room(const struct workload *workload) {
    const Wire__JobSpec *spec = &workload->spec;
    int racks[2] = {0};
    FOR_EACH_MACHINE (machine)
        racks[g_str_equal(*machine->labels, "rack=2")] += room_on(workload, machine);
    int room = spec->n_same_labels ? MAX(racks[0], racks[1]) : racks[0] + racks[1];
    room = MIN(room, spec->max);
    return room - room % spec->multiple_of;
}

struct group *workload_last_group(const struct workload *workload) {
    const GPtrArray *groups = workload->groups;
    return groups->len ? groups->pdata[groups->len - 1] : NULL;
}

bool workload_is_starting(const struct workload *workload) {
    const struct group *group = workload_last_group(workload);
    return group && !group->is_connected;
}
