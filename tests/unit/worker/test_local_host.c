/* The host's rules: the lease, heartbeats, shutdown and the watchdog. Each row gives events, and
 * the trace of actions that must follow, as "milliseconds action" parted by commas. */
#include <signal.h>

#include "common/each.h"
#include "tests/unit/unit.h"
#include "worker/core/decide.h"
#include "worker/core/job/events.h"
#include "worker/core/job/watchdog.h"
#include "worker/core/job/writes.h"
#include "worker/core/shutdown.h"

/* Traces count from here, when the agent has been welcomed and its one rank runs. */
#define ORIGIN_MS DAY_MS
#define HOST_TIMEOUT_MS (8 * SECOND_MS)
#define GRACE_MS (10 * SECOND_MS)

enum event_kind {
    END,        /* The row's last: time passes until then. */
    ECHO,       /* Of the stamp `value`. */
    ASK,        /* For a heartbeat. */
    DISCONNECT, /* The link breaks. */
    REPORT,     /* The job has something to say. */
    STALL,      /* The agent does nothing for `value`. */
    SIGNAL,
    QUIT, /* Quietly, within `value`. */
    WARN, /* Of a preemption in `value`. */
    NO_WARNING,
    INVITE,
    STOP,          /* With the grace `value`. It keeps the store. */
    FAILURE,       /* A stop with a failure's grace. */
    WRITE,         /* A checkpoint, until `value`. */
    HANDLED_WRITE, /* The same, by a rank that handles its notice. */
    LOOKS_HANG,
    ASK_OF_WRITES,
    PASS_SIGNAL,     /* That came to the whole host, if `value`. */
    RANK_EXITS_DEAF, /* It can have known of no signal. It watches the notice file if `value`. */
    RELEASE,
    RANK_EXITS,
    OUTPUT,
    OUTPUT_TAKEN,
    BEAT,
    PAUSE,  /* The rank's watch, until `value`. */
    CLOSE,  /* The rank's library. */
    STEP,   /* That the hooks see, in a script that has imported the package if `value`. */
    PYTHON, /* Another begins. */
    SURVEY,
    ANSWER, /* To the survey `value`. */
};

struct row_event {
    int64_t at_ms;
    enum event_kind kind;
    int64_t value;
};

struct row {
    const char *name;
    struct row_event events[6];
    const char *trace;
    int64_t lease_ms; /* 0 for a long one. */
    bool forwards_signals, serves_store;
    int64_t grace_ms; /* 0 for GRACE_MS. */
};

struct scene {
    struct local_host host;
    struct local_job *job;
    struct process *rank;
    struct pulse_reading pulse;
    struct hook_reading hooks;
    int64_t now_ms;
    int64_t writes_until_ms;
    bool writer_survives, look_hangs;
    bool answers_beats;
    uint64_t shown; /* A bit for each kind of action that is traced. */
    GString *trace;
};

#define BIT(kind) (UINT64_C(1) << (kind))

static char *describe_report(const struct local_job *job) {
    if (job->ranks[0].state == LOCAL_RANK_EXITED)
        return g_strdup(job->ranks[0].after_notice ? "report stopped" : "report finished");
    if (local_job_awaits_rejoin(job))
        return g_strdup("report writing");
    return g_strdup_printf("report %s %u", job->watchdog.is_quiet ? "quiet" : "well",
                           local_job_answered_survey(job));
}

static char *describe(const struct agent_action *action) {
    switch (action->kind) {
    case AGENT_SET_KILL_TIME:
        return g_strdup_printf("keepers at %d", (int)(action->at_ms - ORIGIN_MS));
    case AGENT_REPORT_HOST:
        return g_strdup("report host");
    case AGENT_SEND_HEARTBEAT:
        return g_strdup(action->needs_echo ? "beat" : "beat without echo");
    case AGENT_DROP_LINK:
        return g_strdup("drop link");
    case AGENT_LEASE_ENDED:
        return g_strdup("lease ended");
    case AGENT_SEND_FAREWELL:
        return g_strdup("farewell");
    case AGENT_EXIT:
        return g_strdup(action->owes_farewell ? "exit owing a farewell" : "exit");
    case AGENT_NOTICE:
        return g_strdup_printf("signal %d", action->job->notice_signal);
    case AGENT_KILL:
        return g_strdup("kill");
    case AGENT_PROBE:
        return g_strdup("probe");
    case AGENT_FORGET_JOB:
        return g_strdup("released");
    default:
        return describe_report(action->job);
    }
}

static void end_rank(struct scene *scene, int signo) {
    process_exited(scene->rank, scene->now_ms, &(struct process_end){.signo = signo});
    process_gone(scene->rank);
}

/* The rank starts at once, ignores its notice, and dies of SIGKILL at once. */
static void carry_out(struct scene *scene, const struct agent_action *action) {
    switch (action->kind) {
    case AGENT_LOG:
        g_free(action->text);
        break;
    case AGENT_SEND_HEARTBEAT:
        if (scene->answers_beats)
            local_host_heard(&scene->host);
        break;
    case AGENT_SPAWN:
        process_held(scene->rank = action->process, 1);
        break;
    case AGENT_BEGIN:
        process_running(scene->rank);
        break;
    case AGENT_TAKE_EVIDENCE:
        process_noticed(scene->rank, true);
        break;
    case AGENT_LOOK_FOR_WRITES:
        if (scene->now_ms < scene->writes_until_ms)
            writes_found(scene->rank, scene->now_ms, scene->writer_survives);
        if (!scene->look_hangs)
            writes_looked(scene->job, scene->now_ms);
        break;
    case AGENT_KILL:
        end_rank(scene, SIGKILL);
        break;
    case AGENT_READ_PULSES:
    case AGENT_PROBE:
        FOR_EACH (struct process, process, scene->job->processes) {
            watchdog_pulse_read(process, scene->now_ms, scene->pulse);
            watchdog_hooks_read(process, scene->now_ms, scene->hooks);
        }
        if (action->kind == AGENT_PROBE)
            watchdog_probed(scene->rank, 0);
        break;
    case AGENT_FORGET_PROCESS:
        process_free(action->process);
        break;
    case AGENT_FORGET_JOB:
        local_job_free(action->job);
        break;
    default:
        break;
    }
}

static void run_until(struct scene *scene, int64_t end_ms) {
    for (;;) {
        struct agent_action action = local_host_next(&scene->host, scene->now_ms);
        if (action.kind == AGENT_WAIT) {
            assert_true(action.at_ms > scene->now_ms);
            if (scene->now_ms >= end_ms)
                return;
            scene->now_ms = MIN(action.at_ms, end_ms);
            continue;
        }
        if (scene->shown & BIT(action.kind)) {
            g_autofree char *text = describe(&action);
            g_string_append_printf(scene->trace, "%s%d %s", scene->trace->len ? ", " : "",
                                   (int)(scene->now_ms - ORIGIN_MS), text);
        }
        carry_out(scene, &action);
    }
}

static void apply_to_job(struct scene *scene, const struct row_event *event) {
    struct local_job *job = scene->job;
    switch (event->kind) {
    case REPORT:
        local_job_saw_write(job);
        break;
    case INVITE:
        local_job_invite(job, 0, "a host leaves", NEVER);
        break;
    case STOP:
        local_job_stop(job, scene->now_ms,
                       &(struct stop_order){0, SIGTERM, scene->now_ms + event->value, true});
        break;
    case FAILURE:
        local_job_stop(job, scene->now_ms,
                       &(struct stop_order){0, SIGTERM, scene->now_ms + FAILURE_GRACE_MS,
                                            .write_kill_ms = scene->now_ms + GRACE_MS});
        break;
    case WRITE:
    case HANDLED_WRITE:
        scene->writes_until_ms = ORIGIN_MS + event->value;
        scene->writer_survives = event->kind == HANDLED_WRITE;
        break;
    case LOOKS_HANG:
        scene->look_hangs = true;
        break;
    case ASK_OF_WRITES:
        writes_survey(job, scene->now_ms, event->value);
        break;
    case PASS_SIGNAL:
        process_signal_passed(scene->rank, scene->now_ms, event->value);
        break;
    case RANK_EXITS_DEAF:
        process_exited(
            scene->rank, scene->now_ms,
            &(struct process_end){.missed_signals = true, .missed_notice_file = !event->value});
        process_gone(scene->rank);
        break;
    case RELEASE:
        local_job_release(job);
        break;
    case RANK_EXITS:
        end_rank(scene, 0);
        break;
    case OUTPUT:
        local_job_output_queued(job, 1);
        break;
    case BEAT:
        scene->pulse.beats++;
        break;
    case PAUSE:
        scene->pulse.paused_until_ms = ORIGIN_MS + event->value;
        break;
    case CLOSE:
        scene->pulse = (struct pulse_reading){0};
        break;
    case STEP:
        scene->hooks.steps++;
        scene->hooks.has_package = event->value;
        break;
    case PYTHON:
        scene->hooks.pid++;
        break;
    case SURVEY:
        watchdog_survey(job, scene->now_ms, event->value);
        break;
    default:
        watchdog_answered(scene->rank, event->value, 0);
    }
}

static void apply(struct scene *scene, const struct row_event *event) {
    struct local_host *host = &scene->host;
    switch (event->kind) {
    case ECHO:
    case ASK:
        local_host_heard(host);
        local_host_heartbeat(host, event->kind == ASK ? 0 : ORIGIN_MS + event->value, 0);
        break;
    case DISCONNECT:
        local_host_disconnected(host);
        break;
    case STALL:
        scene->now_ms += event->value;
        break;
    case SIGNAL:
        shutdown_signalled(host, scene->now_ms, (int)event->value);
        break;
    case QUIT:
        shutdown_begin_quietly(host, scene->now_ms + event->value);
        break;
    case WARN:
        shutdown_warned(host, scene->now_ms, event->value);
        break;
    case NO_WARNING:
        shutdown_not_warned(host, scene->now_ms);
        break;
    case OUTPUT_TAKEN:
        local_host_output_taken(host, 1);
        break;
    default:
        apply_to_job(scene, event);
    }
}

static void play(const struct row *row, uint64_t shown) {
    const struct job_settings settings = {1, SIGTERM, row->grace_ms ?: GRACE_MS,
                                          .startup_timeout_ms = 30 * SECOND_MS,
                                          .hang_timeout_ms = 10 * SECOND_MS};
    static char *const no_gpus[] = {NULL};
    g_autoptr(GString) trace = g_string_new(NULL);
    struct scene scene = {.pulse.has_page = true, .now_ms = ORIGIN_MS, .trace = trace};
    scene.answers_beats = !(shown & BIT(AGENT_DROP_LINK));
    local_host_init(&scene.host, "a", row->forwards_signals);
    local_host_connected(&scene.host, ORIGIN_MS);
    local_host_welcomed(&scene.host, ORIGIN_MS, ORIGIN_MS, HOST_TIMEOUT_MS,
                        row->lease_ms ?: HOUR_MS);
    scene.job = local_host_add_job(&scene.host, &settings, NULL);
    local_job_prepare(scene.job, &(struct prepare_order){1, 1, no_gpus});
    local_job_start(scene.job, ORIGIN_MS, &(struct start_order){0, 1, no_gpus, row->serves_store});
    run_until(&scene, ORIGIN_MS);
    scene.shown = shown;
    for (const struct row_event *event = row->events;; event++) {
        run_until(&scene, ORIGIN_MS + event->at_ms);
        if (event->kind == END)
            break;
        apply(&scene, event);
    }
    local_host_clear(&scene.host);
    if (!g_str_equal(trace->str, row->trace))
        fail_msg("%s:\n   got %s\n  want %s", row->name, trace->str, row->trace);
}

#define PLAY_ALL(rows, shown)                                                                      \
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++)                                                \
    play(&(rows)[i], shown)

// clang-format off

static void test_the_lease(void **state) {
    static const struct row rows[] = {
        {"ranks get notice a grace ahead, and are killed just ahead of the keepers", {{60000}},
         "14500 signal 15, 20000 lease ended, 24500 kill", 20000},
        {"a grace above the lease leaves half of it for a restart", {{60000}},
         "10000 signal 15, 20000 lease ended, 24500 kill", 20000, .grace_ms = HOUR_MS},
        {"and never less than the host time-out", {{60000}},
         "8000 signal 15, 9000 lease ended, 13500 kill", 9000},
        {"it runs from the stamp, not from the echo", {{9000, ECHO, 2000}, {23000}},
         "9000 keepers at 27000, 16500 signal 15, 22000 lease ended", 20000},
        {"a broken link does not end it", {{1000, DISCONNECT}, {14499}}, "", 20000},
        {"a renewal does not spare ranks that have had notice", {{21000, ECHO, 20500}, {30000}},
         "14500 signal 15, 20000 lease ended, 21000 keepers at 45500, 24500 kill", 20000},
        {"it can end again", {{30000, ECHO, 30000}, {60000}},
         "14500 signal 15, 20000 lease ended, 24500 kill, 30000 keepers at 55000, "
         "50000 lease ended", 20000},
        {"it shortens a longer grace", {{14000, STOP, 60000}, {60000}},
         "14000 signal 15, 20000 lease ended, 24500 kill", 20000},
        {"and spares no write", {{0, WRITE, 60000}, {60000}}, "20000 lease ended, 24500 kill", 20000},
        {"keepers kill a second after a preemption's deadline",
         {{0, INVITE}, {1000, WARN, 5000}, {8000}}, "1000 keepers at 7000"},
        {"a preemption that is called off with ranks left cuts it",
         {{0, INVITE}, {1000, WARN, 5000}, {6500, NO_WARNING}, {6500}},
         "1000 keepers at 7000, 6500 keepers at 11000, 6500 lease ended, 6500 signal 15"},
        {"only a stamp from after the cut renews it",
         {{0, INVITE}, {1000, WARN, 5000}, {6500, NO_WARNING}, {6600, ECHO, 6499},
          {6700, ECHO, 6500}, {6700}},
         "1000 keepers at 7000, 6500 keepers at 11000, 6500 lease ended, 6500 signal 15, "
         "6700 keepers at 31500", 20000},
        {"one that is called off with no ranks left does not",
         {{0, RANK_EXITS}, {1000, WARN, 5000}, {6500, NO_WARNING}, {7000}},
         "1000 keepers at 7000, 6500 keepers at 25000", 20000},
    };
    PLAY_ALL(rows, BIT(AGENT_SET_KILL_TIME) | BIT(AGENT_LEASE_ENDED) | BIT(AGENT_NOTICE) |
                   BIT(AGENT_KILL));
}

static void test_heartbeats(void **state) {
    static const struct row rows[] = {
        {"the link is dead after four that are unanswered", {{60000}},
         "2000 beat, 4000 beat, 6000 beat, 8000 beat, 10000 drop link"},
        {"any message starts the count again", {{7000, ECHO, 2000}, {60000}},
         "2000 beat, 4000 beat, 6000 beat, 8000 beat, 10000 beat, 12000 beat, 14000 beat, "
         "16000 drop link", 15000},
        {"a stall of our own counts as one", {{1000, STALL, 60000}, {62000}}, "61000 beat"},
        {"a long lease needs only every second echo",
         {{2001, ECHO, 2000}, {6001, ECHO, 6000}, {8000}},
         "2000 beat, 4000 beat without echo, 6000 beat, 8000 beat without echo", 16000},
        {"a short one needs each", {{2001, ECHO, 2000}, {4000}}, "2000 beat, 4000 beat", 15999},
        {"a report puts one off, but only once",
         {{2001, ECHO, 2000}, {3000, REPORT}, {4500, REPORT}, {5000}}, "2000 beat, 5000 beat", 15000},
        {"not while one is unanswered", {{3000, REPORT}, {4000}}, "2000 beat, 4000 beat"},
        {"the coordinator may ask for one", {{500, ASK}, {2000}}, "500 beat, 2000 beat"},
        {"none without a link", {{500, DISCONNECT}, {600, ASK}, {60000}}, ""},
    };
    PLAY_ALL(rows, BIT(AGENT_SEND_HEARTBEAT) | BIT(AGENT_DROP_LINK));
}

static void test_the_beat_after_a_cut_follows_the_report(void **state) {
    static const struct row row = {
        "called off", {{0, INVITE}, {100, WARN, 1500}, {1700, NO_WARNING}, {1700}},
        "100 report host, 1700 report host, 1700 beat"};
    play(&row, BIT(AGENT_REPORT_HOST) | BIT(AGENT_SEND_HEARTBEAT));
}

static void test_shutdown(void **state) {
    static const struct row rows[] = {
        {"the coordinator has a second to stop the ranks, which then have their grace",
         {{0, SIGNAL, SIGINT}, {60000}},
         "0 report host, 1000 signal 15, 11000 kill, 11000 farewell, 12000 exit"},
        {"without a link they are stopped at once, and the farewell is owed",
         {{0, DISCONNECT}, {0, SIGNAL, SIGTERM}, {500, RANK_EXITS}, {60000}},
         "0 report host, 0 signal 15, 500 exit owing a farewell"},
        {"it exits when the coordinator hangs up on the farewell",
         {{0, SIGNAL, SIGTERM}, {100, RANK_EXITS}, {200, DISCONNECT}, {60000}},
         "0 report host, 100 farewell, 200 exit"},
        {"the farewell waits for output to be taken",
         {{0, OUTPUT}, {0, SIGNAL, SIGTERM}, {100, RANK_EXITS}, {700, OUTPUT_TAKEN}, {700}},
         "0 report host, 700 farewell"},
        {"and for other hosts to be done with the store",
         {{0, SIGNAL, SIGTERM}, {100, RANK_EXITS}, {3000, RELEASE}, {3000}},
         "0 report host, 3000 released, 3000 farewell", .serves_store = true},
        {"but not for ever", {{0, SIGNAL, SIGTERM}, {100, RANK_EXITS}, {60000}},
         "0 report host, 16000 exit owing a farewell", .serves_store = true},
        {"a second signal kills", {{0, SIGNAL, SIGTERM}, {100, SIGNAL, SIGTERM}, {60000}},
         "0 report host, 100 kill, 100 farewell, 1100 exit"},
        {"an agent that forwards signals passes its own on, and ignores a quick repeat",
         {{0, SIGNAL, SIGINT}, {199, SIGNAL, SIGINT}, {2000, SIGNAL, SIGINT}, {2000}},
         "0 report host, 1000 signal 2, 2000 kill, 2000 farewell", .forwards_signals = true},
        {"ranks that are invited to leave are left to",
         {{0, INVITE}, {0, SIGNAL, SIGTERM}, {60000}},
         "0 report host, 16000 exit owing a farewell"},
        {"a quiet exit announces nothing and stops nobody",
         {{0, QUIT, 7000}, {3000, RANK_EXITS}, {3330}}, "3330 farewell"},
        {"a job is released only once its output is taken",
         {{0, OUTPUT}, {100, RELEASE}, {700, OUTPUT_TAKEN}, {700}}, "100 kill, 700 released"},
    };
    PLAY_ALL(rows, BIT(AGENT_REPORT_HOST) | BIT(AGENT_NOTICE) | BIT(AGENT_KILL) |
                   BIT(AGENT_SEND_FAREWELL) | BIT(AGENT_EXIT) | BIT(AGENT_FORGET_JOB));
}

static void test_preemption(void **state) {
    static const struct row rows[] = {
        {"ranks are killed at the deadline, and the agent stays", {{0, WARN, 5000}, {60000}},
         "0 report host, 1000 signal 15, 5000 kill"},
        {"a warning that names no time gives thirty seconds",
         {{0, WARN, NEVER}, {29999, NO_WARNING}, {30000, NO_WARNING}, {30000}},
         "0 report host, 1000 signal 15, 11000 kill, 30000 report host"},
        {"the deadline never moves away", {{0, WARN, 5000}, {2000, WARN, 5000}, {3000, WARN, NEVER}, {60000}},
         "0 report host, 1000 signal 15, 5000 kill"},
        {"nor nearer by a countdown's rounding", {{0, WARN, 5000}, {2000, WARN, 2000}, {60000}},
         "0 report host, 1000 signal 15, 5000 kill"},
        {"but it does by more", {{0, WARN, 8000}, {2000, WARN, 2000}, {60000}},
         "0 report host, 1000 signal 15, 2000 report host, 4000 kill"},
        {"without a warning there is nothing to call off", {{0, NO_WARNING}, {60000}}, ""},
        {"an agent that is exiting does not stay after all",
         {{0, OUTPUT}, {0, WARN, 2000}, {0, SIGNAL, SIGTERM}, {3000, NO_WARNING}, {60000}},
         "0 report host, 0 report host, 1000 signal 15, 2000 kill, 16000 exit owing a farewell"},
    };
    PLAY_ALL(rows, BIT(AGENT_REPORT_HOST) | BIT(AGENT_NOTICE) | BIT(AGENT_KILL) | BIT(AGENT_EXIT));
}

/* Looks are 50 ms apart. */
static void test_a_stop_spares_a_checkpoint(void **state) {
    static const struct row rows[] = {
        {"a rank that writes none is told at once", {{0, FAILURE}, {60000}}, "0 signal 15, 5000 kill"},
        {"one that does is told when no further file has followed",
         {{0, WRITE, 1000}, {0, FAILURE}, {60000}}, "1300 signal 15, 5950 kill"},
        {"after a failure it has the whole grace, and no more",
         {{0, WRITE, 60000}, {0, FAILURE}, {60000}}, "10000 kill"},
        {"one that handles the signal has it half-way at the latest",
         {{0, HANDLED_WRITE, 60000}, {0, FAILURE}, {60000}}, "5000 signal 15, 10000 kill"},
        {"a save that answers the signal has the whole grace too",
         {{0, FAILURE}, {4000, HANDLED_WRITE, 60000}, {60000}}, "0 signal 15, 10000 kill"},
        {"a later order to kill is obeyed", {{0, WRITE, 60000}, {0, FAILURE}, {700, STOP, 0}, {60000}},
         "700 kill"},
        {"a look that hangs delays the signal by a second",
         {{0, LOOKS_HANG}, {0, FAILURE}, {60000}}, "1000 signal 15, 5000 kill"},
        {"a host that is leaving lets the coordinator wait for a write",
         {{0, SIGNAL, SIGTERM}, {0, ASK_OF_WRITES, 7}, {4500, STOP, 10000}, {60000}},
         "4500 signal 15, 14500 kill"},
        {"but not for ever", {{0, SIGNAL, SIGTERM}, {0, ASK_OF_WRITES, 7}, {60000}},
         "12000 signal 15, 22000 kill"},
    };
    PLAY_ALL(rows, BIT(AGENT_NOTICE) | BIT(AGENT_KILL));
}

static void test_the_coordinator_hears_of_writes(void **state) {
    static const struct row rows[] = {
        {"of none at once", {{100, ASK_OF_WRITES, 7}, {5000}}, "100 report well 7"},
        {"of one, and of its end", {{0, WRITE, 1000}, {100, ASK_OF_WRITES, 7}, {5000}},
         "100 report writing, 1300 report well 7"},
        {"that a rank is not stuck while it is spared", {{0, WRITE, 60000}, {0, FAILURE}, {60000}},
         "2000 report writing, 4000 report writing, 6000 report writing, 8000 report writing, "
         "10000 report stopped"},
    };
    PLAY_ALL(rows, BIT(AGENT_REPORT_JOB));
}

static void test_what_an_exit_0_means(void **state) {
    static const struct row rows[] = {
        {"it counts once the agent would have had a scheduler's signal too",
         {{20000, RANK_EXITS}, {25000}}, "20500 report finished"},
        {"a short command is not held up for longer than it ran", {{5, RANK_EXITS}, {1000}},
         "10 report finished"},
        {"nor is a stop", {{20000, RANK_EXITS}, {20100, STOP, 5000}, {25000}}, "20100 report finished"},
        {"the agent has had the signal", {{20000, RANK_EXITS}, {20400, SIGNAL, SIGTERM}, {25000}},
         "20400 report stopped"},
        {"or one that it only passes on", {{20000, RANK_EXITS}, {20400, PASS_SIGNAL, true}, {25000}},
         "20500 report stopped"},
        {"within the grace of a signal that was passed on",
         {{0, PASS_SIGNAL}, {9999, RANK_EXITS}, {25000}}, "9999 report stopped"},
        {"after that grace", {{0, PASS_SIGNAL}, {10000, RANK_EXITS}, {25000}}, "10400 report finished"},
        {"of one that it ignores", {{0, PASS_SIGNAL}, {1000, RANK_EXITS_DEAF}, {25000}},
         "1310 report finished"},
        {"but may have had from the scheduler before",
         {{0, PASS_SIGNAL, true}, {1000, RANK_EXITS_DEAF}, {25000}}, "1000 report stopped"},
        {"after a notice", {{0, STOP, 5000}, {1000, RANK_EXITS}, {25000}}, "1000 report stopped"},
        {"that it cannot have known of", {{0, STOP, 5000}, {1000, RANK_EXITS_DEAF}, {25000}},
         "1000 report finished"},
        {"but by the notice file", {{0, STOP, 5000}, {1000, RANK_EXITS_DEAF, true}, {25000}},
         "1000 report stopped"},
    };
    PLAY_ALL(rows, BIT(AGENT_REPORT_JOB));
}

/* Pulses are read at 1 ms, and then each second. */
static void test_the_watchdog(void **state) {
    static const struct row rows[] = {
        {"before its first beat a rank has the startup time-out", {{60000}}, "30001 report quiet 0"},
        {"after it, the hang time-out", {{500, BEAT}, {60000}}, "11001 report quiet 0"},
        {"a step counts as a beat", {{0, CLOSE}, {500, STEP}, {60000}}, "11001 report quiet 0"},
        {"but cuts no start-up short where beats may follow", {{500, STEP}, {60000}},
         "30001 report quiet 0"},
        {"as from a package that is only imported", {{0, CLOSE}, {500, STEP, true}, {60000}},
         "30001 report quiet 0"},
        {"if none does, steps go on counting", {{24500, STEP}, {60000}}, "35001 report quiet 0"},
        {"a wrapper's next Python starts up anew", {{0, CLOSE}, {500, STEP}, {4500, PYTHON}, {60000}},
         "35001 report quiet 0"},
        {"a late beat is reported too", {{500, BEAT}, {15500, BEAT}, {20000}},
         "11001 report quiet 0, 16001 report well 0"},
        {"the time-out counts from the end of a pause", {{500, BEAT}, {600, PAUSE, 40000}, {60000}},
         "50001 report quiet 0"},
        {"closing the library ends the watch", {{500, BEAT}, {2000, CLOSE}, {60000}}, ""},
        {"beats during a stall of our own count",
         {{500, BEAT}, {2000, BEAT}, {2000, STALL, 60000}, {63000}}, ""},
        {"a survey is answered when every rank has",
         {{100, SURVEY, 7}, {200, ANSWER, 6}, {300, ANSWER, 7}, {5000}}, "100 probe, 300 report well 7"},
        {"or after a second", {{100, SURVEY, 7}, {5000}}, "100 probe, 1100 report well 7"},
        {"a rank without the library owes no answer", {{0, CLOSE}, {100, SURVEY, 7}, {5000}},
         "100 probe, 100 report well 7"},
    };
    PLAY_ALL(rows, BIT(AGENT_REPORT_JOB) | BIT(AGENT_PROBE));
}

// clang-format on

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_lease),
        cmocka_unit_test(test_heartbeats),
        cmocka_unit_test(test_the_beat_after_a_cut_follows_the_report),
        cmocka_unit_test(test_shutdown),
        cmocka_unit_test(test_preemption),
        cmocka_unit_test(test_a_stop_spares_a_checkpoint),
        cmocka_unit_test(test_the_coordinator_hears_of_writes),
        cmocka_unit_test(test_what_an_exit_0_means),
        cmocka_unit_test(test_the_watchdog),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
