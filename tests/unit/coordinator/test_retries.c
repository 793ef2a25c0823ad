/* Back-off, refunds, damped growth and the default of --gpus-per-rank, on a clock of our own. */
#include "coordinator/core/core.h"
#include "tests/unit/unit.h"

#define JOB 1
#define HOSTS 3
#define TICK_MS 100

enum { A, B, C };

/* Has one slot, and does at once what it is told. */
struct agent {
    struct connection *connection;
    struct job_report report;
    struct rank rank;
    bool must_report;
};

struct scene {
    struct core *core;
    struct job *job;
    struct agent agents[HOSTS];
    uint64_t incarnations;
    bool is_in_place;
    int blacklistings;
};

static const struct job_policy defaults = {
    .min = 1,
    .max = 2,
    .multiple_of = 1,
    .cpus_per_rank = 1,
    .gpus_per_rank = -1,
    .reset_limit = UNLIMITED,
    .max_failures = 3,
    .elastic_timeout_ms = NEVER,
    .blacklist_after = 2,
    .cooldown_min_ms = SECOND_MS,
    .cooldown_max_ms = SECOND_MS,
    .backoff_min_ms = 2 * SECOND_MS,
    .backoff_max_ms = 10 * SECOND_MS,
};

static void end_rank(struct agent *agent, struct rank end) {
    agent->rank = end;
    agent->rank.state = RANK_EXITED;
    agent->report.has_processes = false;
    agent->report.warm = end.is_alive;
    agent->must_report = true;
}

static void obey(const struct scene *scene, struct agent *agent, const struct action *order) {
    if (order->kind == ACTION_PREPARE) {
        agent->report.prepare_serial = order->serial;
        agent->report.ready = order->slots;
    } else if (order->kind == ACTION_START) {
        agent->rank = (struct rank){RANK_RUNNING};
        agent->report.generation = scene->job->generation.number;
        agent->report.store_port = 1;
        agent->report.rank_count = 1;
        agent->report.has_processes = true;
        agent->report.warm = agent->report.is_in_place = scene->is_in_place;
    } else if (order->kind == ACTION_STOP && agent->report.has_processes) {
        end_rank(agent, (struct rank){.after_notice = true, .is_alive = scene->is_in_place});
    } else {
        return;
    }
    agent->must_report = true;
}

/* Until nobody has anything more to say. */
static void decide(struct scene *scene) {
    for (bool has_news = true; has_news;) {
        core_advance(scene->core);
        GQueue due = core_take_actions(scene->core);
        for (struct action *action; (action = actions_pop(&due)); action_free(action)) {
            scene->blacklistings +=
                action->kind == ACTION_EVENT && action->event == EVENT_BLACKLISTED;
            for (int i = 0; i < HOSTS; i++)
                if (action->connection && action->connection == scene->agents[i].connection)
                    obey(scene, &scene->agents[i], action);
        }
        has_news = core_commit_need(scene->core) == COMMIT_NOW;
        if (has_news) {
            core_begin_commit(scene->core);
            core_end_commit(scene->core, NULL);
        }
        for (struct agent *agent = scene->agents; agent < scene->agents + HOSTS; agent++) {
            if (agent->must_report)
                core_job_report(scene->core, agent->connection->host, &agent->report);
            has_news |= agent->must_report;
            agent->must_report = false;
        }
    }
}

static void pass(struct scene *scene, int64_t duration_ms) {
    for (; duration_ms > 0; duration_ms -= TICK_MS) {
        core_set_time(scene->core, scene->core->now_ms + TICK_MS);
        for (int i = 0; i < HOSTS; i++)
            if (scene->agents[i].connection)
                core_host_heard(scene->core, scene->agents[i].connection->host);
        decide(scene);
    }
}

static void join(struct scene *scene, int index, const char *name, size_t gpu_count) {
    static const struct host_gpu gpus[] = {{"x", ""}};
    static char *const no_labels[] = {NULL};
    const struct host_hello hello = {name,
                                     ++scene->incarnations,
                                     "::1",
                                     "::1",
                                     "::1",
                                     .cpus = 1,
                                     .labels = no_labels,
                                     .state = {gpus, gpu_count}};
    struct agent *agent = &scene->agents[index];
    *agent = (struct agent){core_connect(scene->core, &hello, agent),
                            {JOB, .generation = -1, .ranks = &agent->rank}};
    decide(scene);
}

static void leave(struct scene *scene, int index) {
    struct connection *connection = g_steal_pointer(&scene->agents[index].connection);
    core_agent_exited(scene->core, connection->host, false);
    core_disconnect(scene->core, connection);
    decide(scene);
}

/* On hosts a, b and so on, which have no GPUs. */
static void submit(struct scene *scene, int hosts, const struct job_policy *policy) {
    for (int i = 0; i < hosts; i++)
        join(scene, i, (char[]){(char)('a' + i), '\0'}, 0);
    g_autoptr(GBytes) spec = g_bytes_new(NULL, 0);
    struct muster_error err;
    scene->job = core_submit(scene->core, JOB, policy, spec, &err);
    decide(scene);
}

static int world_size(const struct scene *scene) {
    return scene->job->phase == PHASE_RUNNING ? scene->job->generation.world_size : 0;
}

static void crash(struct scene *scene, int index) {
    assert_true(scene->agents[index].report.has_processes);
    end_rank(&scene->agents[index], (struct rank){.exit_code = 1});
}

static void crash_all(struct scene *scene) {
    for (int i = 0; i < HOSTS; i++)
        if (scene->agents[i].report.has_processes)
            crash(scene, i);
}

/* How long it takes until the job ends, or starts a generation after that one. */
static int64_t time_to_follow(struct scene *scene, int generation) {
    int64_t began_ms = scene->core->now_ms;
    decide(scene);
    while (scene->job->generation.number == generation && !scene->job->outcome) {
        assert_true(scene->core->now_ms < began_ms + HOUR_MS);
        pass(scene, TICK_MS);
    }
    return scene->core->now_ms - began_ms;
}

static int64_t time_to_next(struct scene *scene) {
    return time_to_follow(scene, scene->job->generation.number);
}

static int set_up(void **state) {
    struct scene *scene = *state = g_new0(struct scene, 1);
    scene->core = core_new(&(struct core_settings){10 * SECOND_MS, MINUTE_MS}, SECOND_MS);
    return 0;
}

static int tear_down(void **state) {
    struct scene *scene = *state;
    for (int i = 0; i < HOSTS; i++)
        if (scene->agents[i].connection)
            core_disconnect(scene->core, scene->agents[i].connection);
    core_free(scene->core);
    g_free(scene);
    return 0;
}

static void test_the_wait_doubles_until_a_generation_lasts(void **state) {
    static const struct {
        int runs_s, waits_s;
    } rows[] = {{1, 0}, {0, 2}, {14, 4}, {0, 8}, {0, 10}, {0, 10}, {15, 0}, {1, 2}};
    struct scene *scene = *state;
    struct job_policy policy = defaults;
    policy.max_failures = UNLIMITED;
    submit(scene, 2, &policy);
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        pass(scene, rows[i].runs_s * SECOND_MS);
        crash_all(scene);
        assert_int_equal(time_to_next(scene), rows[i].waits_s * SECOND_MS);
    }
}

static void test_a_back_off_outlasts_the_coordinator(void **state) {
    struct scene *scene = *state;
    submit(scene, 2, &defaults);
    for (int i = 0; i < 2; i++) {
        crash_all(scene);
        decide(scene);
    }
    g_autoptr(GString) text = g_string_new("{");
    job_save(text, scene->job, 0);
    g_string_append_c(text, '}');
    json_auto_t *saved = json_loads(text->str, 0, NULL);
    struct core *core = core_new(&scene->core->settings, scene->core->now_ms + 500);
    const struct job *job = core_restore_job(core, (struct job_name){JOB, 1}, &defaults, saved, 0);

    g_autofree char *detail = explain_job(core, job);
    assert_string_equal(detail, "backing off after 2 failures in a row; the next try is in 1.5s");
    core_free(core);
}

static void test_a_lost_host_is_no_reason_to_wait(void **state) {
    struct scene *scene = *state;
    submit(scene, 2, &defaults);
    crash_all(scene);
    decide(scene);
    leave(scene, B);
    assert_int_equal(world_size(scene), 1);
}

static void test_survivors_do_not_wait_for_a_rank_that_was_killed(void **state) {
    struct scene *scene = *state;
    struct job_policy policy = defaults;
    policy.min = 2;
    policy.blacklist_after = 0;
    scene->is_in_place = true;
    submit(scene, 2, &policy);
    for (int i = 0; i < 3; i++) {
        end_rank(&scene->agents[B], (struct rank){.signo = 9});
        assert_int_equal(time_to_next(scene), 0);
    }
    assert_int_equal(scene->job->failures, 3);
}

static void test_a_bug_that_one_host_reaches_first_blacklists_nobody(void **state) {
    struct scene *scene = *state;
    submit(scene, 2, &defaults);
    while (!scene->job->outcome) {
        int generation = scene->job->generation.number;
        crash(scene, A);
        pass(scene, 4 * SECOND_MS);
        if (scene->job->generation.number == generation && !scene->job->outcome)
            crash(scene, B);
        time_to_follow(scene, generation);
    }
    assert_int_equal(scene->blacklistings, 0);
    assert_false(scene->job->last_failure.blames_host);
}

static void test_a_job_is_not_kept_from_the_only_host(void **state) {
    struct scene *scene = *state;
    submit(scene, 1, &defaults);
    int64_t waited_ms = 0;
    while (!scene->job->outcome) {
        crash(scene, A);
        waited_ms += time_to_next(scene);
    }
    assert_int_equal(scene->blacklistings, 0);
    assert_int_equal(waited_ms, 6 * SECOND_MS);
}

/* The last rank fails when the ranks together have worked for so long. Returns how often it did. */
static int crashes_on_bad_batch(struct scene *scene, int64_t work_ms) {
    submit(scene, 2, &defaults);
    int crashes = 0;
    while (!scene->job->outcome && crashes < 10) {
        pass(scene, TICK_MS);
        if ((scene->core->now_ms - scene->job->generation.started_ms) * world_size(scene) < work_ms)
            continue;
        crash(scene, scene->agents[B].report.has_processes ? B : A);
        time_to_next(scene);
        crashes++;
    }
    return crashes;
}

static void test_a_bad_batch_that_is_later_than_a_cooldown_ends_the_job(void **state) {
    assert_int_equal(crashes_on_bad_batch(*state, MINUTE_MS), 4);
}

static void test_a_bad_batch_that_is_later_than_an_hour_ends_the_job(void **state) {
    assert_in_range(crashes_on_bad_batch(*state, 3 * HOUR_MS), 4, 5);
}

static void test_a_host_that_fails_later_than_its_cooldown_does_not_end_the_job(void **state) {
    struct scene *scene = *state;
    submit(scene, 2, &defaults);
    for (int crashes = 0; crashes < 10; crashes++) {
        while (world_size(scene) < 2) {
            assert_false(scene->job->outcome);
            time_to_next(scene);
        }
        pass(scene, 30 * SECOND_MS);
        crash(scene, B);
        time_to_next(scene);
    }
    assert_false(scene->job->outcome);
}

/* Each has a new name, and stays for a minute. Returns how many of them the job took. */
static int flap(struct scene *scene, int count) {
    int taken = 0;
    for (int i = 0; i < count; i++) {
        g_autofree char *name = g_strdup_printf("spot%d", i);
        join(scene, B, name, 0);
        pass(scene, MINUTE_MS);
        taken += world_size(scene) == 2;
        leave(scene, B);
        pass(scene, 5 * SECOND_MS);
    }
    return taken;
}

static void test_hosts_that_come_and_go_are_passed_over_and_one_that_stays_is_not(void **state) {
    struct scene *scene = *state;
    submit(scene, 1, &defaults);
    assert_int_equal(flap(scene, 8), 2);

    join(scene, B, "steady", 0);
    g_autofree char *detail = explain_job(scene->core, scene->job);
    assert_contains(detail, "it will grow in 2m");
    assert_int_equal(time_to_next(scene), 2 * MINUTE_MS);

    pass(scene, 10 * MINUTE_MS);
    leave(scene, B);
    assert_int_equal(flap(scene, 1), 1);
}

static void test_without_back_off_every_host_is_taken(void **state) {
    struct job_policy policy = defaults;
    policy.backoff_min_ms = policy.backoff_max_ms = 0;
    submit(*state, 1, &policy);
    assert_int_equal(flap(*state, 4), 4);
}

static void test_a_job_that_waits_takes_gpus_that_join_last(void **state) {
    struct scene *scene = *state;
    struct job_policy policy = defaults;
    policy.min = 2;
    submit(scene, 1, &policy);
    join(scene, B, "b", 1);
    assert_int_equal(world_size(scene), 0);
    join(scene, C, "c", 1);
    assert_string_equal(((struct node *)scene->job->generation.nodes->pdata[0])->host, "b");
    assert_int_equal(scene->job->policy.gpus_per_rank, 1);
}

static void test_a_job_that_runs_moves_to_gpus_once_they_can_hold_it(void **state) {
    struct scene *scene = *state;
    struct job_policy policy = defaults;
    policy.min = 2;
    policy.max = 3;
    submit(scene, 2, &policy);
    join(scene, C, "c", 1);
    assert_int_equal(world_size(scene), 3);
    assert_int_equal(scene->job->policy.gpus_per_rank, 0);

    leave(scene, B);
    join(scene, B, "d", 1);
    assert_int_equal(world_size(scene), 2);
    assert_int_equal(scene->job->policy.gpus_per_rank, 1);
}

static void test_a_job_that_asked_for_no_gpus_gets_none(void **state) {
    struct scene *scene = *state;
    struct job_policy policy = defaults;
    policy.gpus_per_rank = 0;
    submit(scene, 1, &policy);
    join(scene, B, "b", 1);
    assert_int_equal(world_size(scene), 2);
    assert_int_equal(scene->job->policy.gpus_per_rank, 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_the_wait_doubles_until_a_generation_lasts),
        TEST(test_a_back_off_outlasts_the_coordinator),
        TEST(test_a_lost_host_is_no_reason_to_wait),
        TEST(test_survivors_do_not_wait_for_a_rank_that_was_killed),
        TEST(test_a_bug_that_one_host_reaches_first_blacklists_nobody),
        TEST(test_a_job_is_not_kept_from_the_only_host),
        TEST(test_a_bad_batch_that_is_later_than_a_cooldown_ends_the_job),
        TEST(test_a_bad_batch_that_is_later_than_an_hour_ends_the_job),
        TEST(test_a_host_that_fails_later_than_its_cooldown_does_not_end_the_job),
        TEST(test_hosts_that_come_and_go_are_passed_over_and_one_that_stays_is_not),
        TEST(test_without_back_off_every_host_is_taken),
        TEST(test_a_job_that_waits_takes_gpus_that_join_last),
        TEST(test_a_job_that_runs_moves_to_gpus_once_they_can_hold_it),
        TEST(test_a_job_that_asked_for_no_gpus_gets_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
