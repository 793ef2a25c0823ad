/* Runs schedules: each is a pool, its jobs and their misfortunes, all drawn from one seed. */
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>

#include "tests/sim/world.h"

#define REPLAY_EVERY 50
#define CPU_SECONDS_PER_SCHEDULE 30

struct world world;

static char last_words[64];

static void build_world(void) {
    world = (struct world){.workloads = list_new()};
    struct coordinator *coordinator = &world.coordinator;
    coordinator->settings.host_timeout_ms = roll(4, chance(80) ? 10 : 40) * SECOND_MS;
    coordinator->settings.lease_ms =
        coordinator->settings.host_timeout_ms + roll(15, 50) * SECOND_MS;
    coordinator->settings.has_discovery = chance(40);
    world.latency_ms = roll_duration(50);
    world.machine_count = roll(1, MACHINES_MAX);
    world.mended_ms = engine.now_ms + 25 * SECOND_MS;
    TRACE("coordinator", "has a host time-out of %s and a lease of %s",
          duration_format(coordinator->settings.host_timeout_ms).text,
          duration_format(coordinator->settings.lease_ms).text);
    FOR_EACH_MACHINE (machine)
        machine_init(machine, machine_index(machine));
    faults_begin();
    journal_begin();
    coordinator_start();
    for (int jobs = chance(50) ? 1 : roll(2, 4); jobs > 0; jobs--)
        workload_submit();
}

static void run(uint32_t seed, bool is_tracing) {
    g_snprintf(last_words, sizeof last_words, "seed %u: crashed, or never returned\n", seed);
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value = {CPU_SECONDS_PER_SCHEDULE}}, NULL);
    engine_begin(seed, is_tracing);
    build_world();
    while (!world.is_over && !engine.violation) {
        engine_step();
        check_world();
    }
    FOR_EACH_MACHINE (machine)
        if (machine->agent)
            agent_end(machine->agent);
    core_free(world.coordinator.core);
    engine_end();
}

static void on_fatal_signal(int signo) {
    _exit(write(STDOUT_FILENO, last_words, strlen(last_words)) < 0 ? 2 : 1);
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
        "started cold",     "adopted",
        "yielded",          "timed out",
        "resumed in place", "lease ended",
        "succeeded",        "failed",
        "cancelled",        "blacklisted",
        "cooldown_ended",   "cut_off",
        "in_touch",         "waiting",
        "host_left",        "host_lost",
        "host_forgotten",   "host_unhealthy",
        "host_unfit",       "gpu_fault",
        "newcomer overdue", "stuck outside a generation",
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
    setvbuf(stdout, NULL, _IOLBF, 0);
    signal(SIGABRT, on_fatal_signal);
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
