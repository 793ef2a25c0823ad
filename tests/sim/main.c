/* Runs schedules: each is a pool, its jobs and their faults, all drawn from one seed. */
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>
#include <unistd.h>

#include "tests/sim/seams/seams.h"

#define REPLAY_EVERY 50
#define CPU_SECONDS_PER_SCHEDULE 30

struct world world;

static char crash_report[64];

static gboolean all_have_standbys;

static void build_world(uint32_t seed) {
    world = (struct world){
        .workloads = list_new(), .trainers = list_new(), .request_servers = list_new()};
    /* Not drawn, so that the seeds that meson.build names keep their schedules. */
    world.has_locality = seed % 4 == 3;
    g_random_set_seed(roll(0, INT32_MAX - 1));
    files_begin();
    database_begin();
    links_begin();
    bulk_begin();
    channels_begin();
    hook_pages_begin();
    stores_begin();
    world.operator= loop_new("operator", NULL, NULL);
    struct coordinator_options *options = &world.head.options;
    *options = (struct coordinator_options){.token = "", .state_dir = "/head"};
    options->host_timeout_ms = roll(4, chance(80) ? 10 : 40) * SECOND_MS;
    options->lease_ms = options->host_timeout_ms + roll(15, 50) * SECOND_MS;
    options->discovery = chance(40) ? "simulated" : NULL;
    /* As in a large pool, where the coordinator waits between rounds. */
    world.head.round_cost_us = chance(20) ? 30000 : 0;
    world.latency_ms = roll_duration(50);
    world.machine_count = roll(1, MACHINES_MAX);
    world.mended_ms = engine.now_ms + 25 * SECOND_MS;
    world.node_template = chance(15) ? workload_template_for_nodes() : NULL;
    TRACE("coordinator", "has a host time-out of %s and a lease of %s%s",
          duration_format(options->host_timeout_ms).text, duration_format(options->lease_ms).text,
          world.head.round_cost_us ? ", and costly rounds" : "");
    FOR_EACH_MACHINE (machine)
        machine_init(machine, machine_index(machine), world.node_template && chance(75));
    if (chance(10) || all_have_standbys)
        world.standby_count = roll(2, STANDBYS_MAX);
    faults_begin();
    head_start();
    for (int jobs = world.node_template ? roll(0, 1)
                    : chance(50)        ? 1
                                        : roll(2, 4);
         jobs > 0; jobs--)
        operator_submit();
}

static void run(uint32_t seed, bool is_tracing) {
    g_snprintf(crash_report, sizeof crash_report, "seed %u: crashed, or never returned\n", seed);
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value = {CPU_SECONDS_PER_SCHEDULE}}, NULL);
    engine_begin(seed, is_tracing);
    build_world(seed);
    while (!world.is_over && !engine.violation) {
        engine_step();
        loop_leave();
        FOR_EACH (struct workload, workload, world.workloads)
            check_fencing(workload);
    }
    engine.is_tracing = false;
    world.is_over = true;
    FOR_EACH_MACHINE (machine)
        machine_end(machine);
    head_end();
    running_loop = NULL;
    engine_end();
}

static void on_fatal_signal(int signo) {
    _exit(write(STDOUT_FILENO, crash_report, strlen(crash_report)) < 0 ? 2 : 1);
}

static bool passes(uint32_t seed, bool is_tracing) {
    run(seed, is_tracing);
    if (!engine.violation && seed % REPLAY_EVERY == 0) {
        uint64_t digest = engine.digest;
        run(seed, false);
        REQUIRE(engine.digest == digest, "it went differently the second time");
    }
    if (engine.violation)
        printf("seed %u: %s\n", seed, engine.violation);
    return !engine.violation;
}

/* A run that never gets somewhere proves nothing about it. */
static bool has_been_everywhere(void) {
    static const char *const places[] = {
        "started cold",
        "adopted",
        "outlived a coordinator",
        "yielded",
        "waited for imports",
        "plan for a spare",
        "plan for a joiner",
        "growth wasted twice",
        "timed out",
        "resumed in place",
        "resumed",
        "lease ended",
        "succeeded",
        "failed",
        "cancelled",
        "blacklisted",
        "cooldown_ended",
        "cut_off",
        "in_touch",
        "waiting",
        "host_left",
        "host_lost",
        "host_forgotten",
        "host_unhealthy",
        "host_unfit",
        "gpu_fault",
        "stalled",
        "straggler",
        "unreachable host",
        "slow link",
        "bad_link_cleared",
        "newcomer overdue",
        "stuck outside a generation",
        "line logged",
        "Horovod reset at a commit",
        "Horovod worker cut off",
        "output paused",
        "slow commit",
        "failed commit",
        "restart on a full disk",
        "journal put back",
        "journal_behind",
        "clock_changed",
        "namesake put off",
        "restored",
        "node told of the end",
        "taken over",
        "handed over",
        "image replaced",
        "late request to etcd",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(places); i++) {
        if (tally_of(places[i]) == 0) {
            printf("no schedule came to '%s'\n", places[i]);
            return false;
        }
    }
    return true;
}

int main(int argc, char **argv) {
    int first = 1, count = 1;
    gboolean is_tracing = FALSE, is_thorough = FALSE, fails_fast = FALSE;
    const GOptionEntry entries[] = {
        {"seed", 0, 0, G_OPTION_ARG_INT, &first, "The first seed (1)", "N"},
        {"count", 0, 0, G_OPTION_ARG_INT, &count, "How many seeds to run (1)", "N"},
        {"trace", 0, 0, G_OPTION_ARG_NONE, &is_tracing, "Print all that happens"},
        {"coverage", 0, 0, G_OPTION_ARG_NONE, &is_thorough,
         "Count events, and fail if a main kind never came up"},
        {"standbys", 0, 0, G_OPTION_ARG_NONE, &all_have_standbys,
         "Give each pool several coordinators on etcd, and not only a tenth"},
        {"fail-fast", 0, 0, G_OPTION_ARG_NONE, &fails_fast, "Stop at the first seed that fails"},
        {0},
    };
    g_autoptr(GOptionContext) options = g_option_context_new("- simulate a muster pool");
    g_autoptr(GError) error = NULL;
    g_option_context_add_main_entries(options, entries, NULL);
    if (!g_option_context_parse(options, &argc, &argv, &error) || argc > 1 || count < 1) {
        fprintf(stderr, "%s; see --help\n", error ? error->message : "wrong usage");
        return 2;
    }
    /* Agents pass it on, so it would cost time and could change a schedule. */
    static char *no_variables[] = {NULL};
    environ = no_variables;
    g_log_set_always_fatal(G_LOG_LEVEL_CRITICAL);
    setvbuf(stdout, NULL, _IOLBF, 0);
    signal(SIGABRT, on_fatal_signal);
    signal(SIGTRAP, on_fatal_signal);
    signal(SIGSEGV, on_fatal_signal);
    signal(SIGVTALRM, on_fatal_signal);
    int done = 0, failures = 0;
    uint64_t steps = 0;
    for (; done < count && !(fails_fast && failures > 0); done++) {
        failures += !passes((uint32_t)first + done, is_tracing);
        steps += engine.steps;
    }
    if (is_thorough)
        tally_print();
    printf("%d schedules, %" G_GUINT64_FORMAT " steps, %d failed\n", done, steps, failures);
    if (failures > 0 && !is_tracing)
        printf("to see why: %s --trace --seed N\n", argv[0]);
    return failures > 0 || (is_thorough && !has_been_everywhere());
}
