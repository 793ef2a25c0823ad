/* A coordinator that is started again, and asks an agent for the time. */
#include "tests/unit/coordinator/scene.h"

#define LIMIT_MS HOUR_MS
#define EPOCH_MS (1000 * HOUR_MS)

/* Its job runs on a, and b is idle. By its wall clock, it has been away for twice the limit. */
static void restart(struct scene *scene) {
    struct job_policy policy = defaults;
    policy.max = 1;
    policy.time_limit_ms = LIMIT_MS;
    submit(scene, 2, &policy);
    assert_true(scene->agents[A].report.has_processes);

    struct core_settings settings = scene->core->settings;
    settings.term = 2;
    struct core *core = core_new(&settings, scene->core->now_ms + 2 * LIMIT_MS);
    FOR_EACH_HOST (host, scene->core) {
        g_autofree char *text = host_save(host, EPOCH_MS);
        json_auto_t *saved = json_loads(text, 0, NULL);
        assert_true(core_restore_host(core, saved, EPOCH_MS));
    }
    g_autoptr(GString) text = g_string_new("{");
    job_save(text, scene->job, EPOCH_MS);
    json_auto_t *saved = json_loads(g_string_append_c(text, '}')->str, 0, NULL);
    assert_non_null(core_restore_job(core, (struct job_name){JOB, 1}, &policy, saved, EPOCH_MS));
    core_restore_position(core, 1, 1, 1, EPOCH_MS);

    for (int i = A; i <= B; i++)
        core_disconnect(scene->core, g_steal_pointer(&scene->agents[i].connection));
    core_free(scene->core);
    scene->core = core;
    scene->job = core_find_job(core, JOB);
}

static void dial(struct scene *scene, int index, struct host_hello *hello) {
    static char *const no_labels[] = {NULL};
    hello->address = hello->peer_address = "::1";
    hello->labels = no_labels;
    hello->mark = (struct journal_mark){1, 1, 1};
    scene->agents[index].connection = core_connect(scene->core, hello, &scene->agents[index]);
    decide(scene);
}

/* Until a commit has the jump, a crash leaves the journal as it was, so agents must go on alike. */
static void test_the_journals_clock_does_not_follow_a_jump(void **state) {
    struct scene *scene = *state;
    int64_t reading_ms = EPOCH_MS + SECOND_MS;
    restart(scene);
    dial(scene, B, &(struct host_hello){"b", 2, .clock_lead_ms = 2 * LIMIT_MS});

    assert_int_equal(scene->events[EVENT_CLOCK_CHANGED], 1);
    assert_int_equal(scene->core->now_ms - scene->job->started_ms, 0);
    assert_int_equal(scene->core->recovery.epoch_ms + scene->core->now_ms, reading_ms);
}

static void test_an_agent_that_is_not_let_in_ends_the_wait_for_the_time(void **state) {
    struct scene *scene = *state;
    restart(scene);
    core_agent_exited(scene->core, core_find_host(scene->core, "a"), false);
    join(scene, C, "c", 0);
    assert_int_equal(scene->job->outcome, 0);

    struct host_hello namesake = {"c", 99, .clock_lead_ms = 1};
    dial(scene, D, &namesake);
    assert_null(scene->agents[D].connection->host);
    assert_int_equal(scene->job->outcome, OUTCOME_FAILED);
    core_disconnect(scene->core, g_steal_pointer(&scene->agents[D].connection));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_the_journals_clock_does_not_follow_a_jump),
        TEST(test_an_agent_that_is_not_let_in_ends_the_wait_for_the_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
