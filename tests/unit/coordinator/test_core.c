/* Orders of events that the simulator found, and that real processes would take long to show. */
#include "coordinator/core/core.h"
#include "tests/unit/unit.h"

#define JOB 1

/* One host with one CPU and GPUs x and y. The agent has put a job's one rank on y. */
struct scene {
    struct core *core;
    struct connection *connection;
    struct host *host;
    struct job *job;
    struct job_report report;
    int orders[ACTION_JOB_EXPIRED + 1]; /* By kind, in the latest round. */
    int events[EVENT_CODE_COUNT];       /* By code, in all rounds. */
};

static void count_actions(struct scene *scene) {
    GQueue due = core_take_actions(scene->core);
    for (struct action *action; (action = actions_pop(&due)); action_free(action)) {
        scene->orders[action->kind]++;
        if (action->kind == ACTION_PREPARE)
            scene->report.prepare_serial = action->serial;
        if (action->kind == ACTION_EVENT)
            scene->events[action->event]++;
    }
}

/* With a journal that takes no time. */
static void decide(struct scene *scene) {
    memset(scene->orders, 0, sizeof scene->orders);
    for (;;) {
        core_advance(scene->core);
        count_actions(scene);
        if (core_commit_need(scene->core) != COMMIT_NOW)
            return;
        core_begin_commit(scene->core);
        core_end_commit(scene->core, NULL);
    }
}

static void report(struct scene *scene) {
    core_job_report(scene->core, scene->host, &scene->report);
    decide(scene);
}

static int set_up(void **state) {
    static const struct host_gpu gpus[] = {{"x", ""}, {"y", ""}};
    static char *const own[] = {"y"};
    static const struct rank running = {.state = RANK_RUNNING, .gpus = own, .gpu_count = 1};
    static char *const no_labels[] = {NULL};
    const struct core_settings settings = {10 * SECOND_MS, MINUTE_MS};
    const struct host_hello hello = {
        "a", 1, "::1", "::1", "::1", .cpus = 1, .labels = no_labels, .state = {gpus, 2}};
    const struct job_policy policy = {
        1,
        1,
        1,
        .cpus_per_rank = 1,
        .gpus_per_rank = 1,
        .reset_limit = UNLIMITED,
        .elastic_timeout_ms = NEVER,
        .cooldown_min_ms = 1,
        .cooldown_max_ms = 1,
    };
    struct scene *scene = *state = g_new0(struct scene, 1);
    scene->core = core_new(&settings, SECOND_MS);
    scene->connection = core_connect(scene->core, &hello, scene);
    scene->host = scene->connection->host;
    g_autoptr(GBytes) spec = g_bytes_new(NULL, 0);
    struct muster_error err;
    scene->job = core_submit(scene->core, JOB, &policy, spec, &err);
    scene->report = (struct job_report){JOB, .ready = 1, .generation = -1};
    decide(scene);
    report(scene);
    scene->report.generation = 0;
    scene->report.has_processes = scene->report.is_in_place = true;
    scene->report.warm = 1;
    scene->report.ranks = &running;
    scene->report.rank_count = 1;
    report(scene);
    return scene->job->has_run ? 0 : -1;
}

static int tear_down(void **state) {
    struct scene *scene = *state;
    core_disconnect(scene->core, scene->connection);
    core_free(scene->core);
    g_free(scene);
    return 0;
}

static void test_the_grant_follows_a_rank_to_its_gpu(void **state) {
    const struct scene *scene = *state;
    assert_null(scene->host->gpus[0].owner);
    assert_non_null(scene->host->gpus[1].owner);
}

static void test_a_job_that_is_short_gives_up_the_slot_of_a_survivor_that_dies(void **state) {
    static const struct rank left = {.state = RANK_EXITED, .is_alive = true, .after_notice = true};
    struct scene *scene = *state;
    struct muster_error err;
    assert_int_equal(core_scale(scene->core, scene->job, 2, 2, &err), 0);
    scene->report.has_processes = false;
    scene->report.ranks = &left;
    report(scene);
    assert_int_equal(scene->job->phase, PHASE_WAITING);
    assert_non_null(scene->host->gpus[1].owner);

    scene->report.warm = 0;
    report(scene);
    assert_null(scene->host->gpus[1].owner);
}

/* Leaves the job waiting for the answer to a new ACTION_PREPARE. */
static void release_unasked(struct scene *scene) {
    core_job_released(scene->core, scene->host, JOB);
    decide(scene);
    assert_int_equal(scene->orders[ACTION_RELEASE], 1);
    core_job_released(scene->core, scene->host, JOB);
    decide(scene);
    assert_int_equal(scene->orders[ACTION_PREPARE], 1);
    scene->report = (struct job_report){JOB, scene->report.prepare_serial, .generation = -1};
}

static void test_a_job_that_an_agent_drops_unasked_starts_again_at_no_cost(void **state) {
    struct scene *scene = *state;
    release_unasked(scene);
    scene->report.ready = 1;
    report(scene);

    assert_int_equal(scene->orders[ACTION_START], 1);
    assert_int_equal(scene->job->generation.number, 1);
    assert_int_equal(scene->job->failures, 0);
}

static int seconds_until_next_try(struct scene *scene) {
    for (int seconds = 1; seconds <= 3600; seconds++) {
        core_set_time(scene->core, scene->core->now_ms + SECOND_MS);
        core_host_heard(scene->core, scene->host);
        decide(scene);
        if (scene->orders[ACTION_PREPARE])
            return seconds;
    }
    return -1;
}

static void test_a_host_that_lacks_the_program_is_tried_ever_more_rarely(void **state) {
    static const int pauses[] = {10, 20, 40, 80, 160, 320, 640, 640};
    struct scene *scene = *state;
    release_unasked(scene);
    scene->report.spawn_error = (struct spawn_error){"no such program", 127};
    for (size_t i = 0; i < G_N_ELEMENTS(pauses); i++) {
        report(scene);
        assert_int_equal(seconds_until_next_try(scene), pauses[i]);
    }
}

static void assert_limit(const struct job *job, struct job_limit limit) {
    assert_int_equal(job->limit.code, limit.code);
    assert_int_equal(job->limit.allowed, limit.allowed);
    assert_int_equal(job->limit.reached, limit.reached);
    assert_string_equal(job->limit.cause ?: "", limit.cause);
}

/* Also after the job has been saved and restored. */
static void assert_ended_at(const struct scene *scene, struct job_limit limit, const char *detail) {
    assert_string_equal(scene->job->outcome_detail, detail);
    assert_limit(scene->job, limit);

    g_autoptr(GString) text = g_string_new("{");
    job_save(text, scene->job, 0);
    g_string_append_c(text, '}');
    json_auto_t *saved = json_loads(text->str, 0, NULL);
    assert_non_null(saved);
    struct core *core = core_new(&scene->core->settings, SECOND_MS);
    const struct job *job =
        core_restore_job(core, (struct job_name){JOB, 1}, &scene->job->policy, saved, 0);
    assert_non_null(job);
    assert_limit(job, limit);
    core_free(core);
}

#define RANK_FAILURE "rank 0 on a exited with code 3"

static void fail_rank(struct scene *scene) {
    static const struct rank failed = {.state = RANK_EXITED, .exit_code = 3};
    scene->report.has_processes = false;
    scene->report.warm = 0;
    scene->report.ranks = &failed;
    report(scene);
}

static void test_a_job_records_that_it_failed_at_max_failures(void **state) {
    struct scene *scene = *state;
    fail_rank(scene);
    assert_ended_at(scene, (struct job_limit){JOB_LIMIT_MAX_FAILURES, 0, 1, RANK_FAILURE},
                    RANK_FAILURE "; that is failure 1, and --max-failures is 0");

    core_job_released(scene->core, scene->host, JOB);
    decide(scene);
    assert_int_equal(scene->events[EVENT_FAILED], 1);
}

static void test_a_job_records_that_it_failed_at_its_reset_limit(void **state) {
    struct scene *scene = *state;
    scene->job->policy.max_failures = 1;
    scene->job->policy.reset_limit = 0;
    fail_rank(scene);
    assert_ended_at(scene, (struct job_limit){JOB_LIMIT_RESET_LIMIT, 0, 0, RANK_FAILURE},
                    RANK_FAILURE "; --reset-limit 0 allows no more resets");
}

#define LACK "needs 1 slot, has 0, lacks 1; a left"

static void test_a_job_records_that_it_failed_at_its_elastic_timeout(void **state) {
    struct scene *scene = *state;
    scene->job->policy.elastic_timeout_ms = 100;
    core_agent_exited(scene->core, scene->host, true);
    decide(scene);
    core_set_time(scene->core, scene->core->now_ms + 120);
    decide(scene);
    assert_ended_at(scene, (struct job_limit){JOB_LIMIT_ELASTIC_TIMEOUT, 100, 120, LACK},
                    "gave up after 100ms (--elastic-timeout): " LACK);
}

static void test_a_job_that_ends_for_another_reason_records_no_limit(void **state) {
    struct scene *scene = *state;
    scene->job->policy.fatal_exit_code = 3;
    fail_rank(scene);
    assert_ended_at(scene, (struct job_limit){.cause = ""},
                    RANK_FAILURE "; that is its --fatal-exit-code");
}

static void test_each_event_code_has_a_name_of_its_own(void **state) {
    for (enum event_code code = 0; code < EVENT_CODE_COUNT; code++) {
        assert_non_null(event_code_name(code));
        for (enum event_code earlier = 0; earlier < code; earlier++)
            assert_string_not_equal(event_code_name(earlier), event_code_name(code));
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_the_grant_follows_a_rank_to_its_gpu),
        TEST(test_a_job_that_is_short_gives_up_the_slot_of_a_survivor_that_dies),
        TEST(test_a_job_that_an_agent_drops_unasked_starts_again_at_no_cost),
        TEST(test_a_host_that_lacks_the_program_is_tried_ever_more_rarely),
        TEST(test_a_job_records_that_it_failed_at_max_failures),
        TEST(test_a_job_records_that_it_failed_at_its_reset_limit),
        TEST(test_a_job_records_that_it_failed_at_its_elastic_timeout),
        TEST(test_a_job_that_ends_for_another_reason_records_no_limit),
        cmocka_unit_test(test_each_event_code_has_a_name_of_its_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
