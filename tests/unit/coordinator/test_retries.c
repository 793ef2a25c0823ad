/* Back-off, refunds, damped growth and the default of --gpus-per-rank. */
#include "tests/unit/coordinator/scene.h"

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
    assert_int_equal(scene->events[EVENT_BLACKLISTED], 0);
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
    assert_int_equal(scene->events[EVENT_BLACKLISTED], 0);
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
