/* Import plans, spares, and the resets that wait for imports. */
#include "tests/unit/coordinator/scene.h"

static struct host *host_of(const struct scene *scene, int index) {
    return scene->agents[index].connection->host;
}

static void send_plan(struct scene *scene, int index, const char *plan) {
    core_import_plan(scene->core, host_of(scene, index), JOB, plan, strlen(plan));
    decide(scene);
}

static void set_warming(struct scene *scene, int index, bool is_warming) {
    scene->agents[index].report.is_warming = is_warming;
    scene->agents[index].must_report = true;
    decide(scene);
}

static void run_with_plan(struct scene *scene, int hosts, int min, int max) {
    struct job_policy policy = defaults;
    policy.min = min;
    policy.max = max;
    policy.grace_ms = 10 * SECOND_MS;
    scene->imports_are_slow = true;
    submit(scene, hosts, &policy);
    send_plan(scene, A, "plan");
}

static void assert_told(const struct scene *scene, int index, int first_rank, int world_size) {
    assert_int_equal(scene->agents[index].forecast.first_rank, first_rank);
    assert_int_equal(scene->agents[index].forecast.world_size, world_size);
}

static void test_two_spares_get_each_plan_once(void **state) {
    struct scene *scene = *state;
    struct job_policy policy = defaults;
    submit(scene, 5, &policy);
    assert_int_equal(scene->agents[C].prepares, 0);

    int prepares = scene->agents[B].prepares;
    send_plan(scene, A, "first");
    send_plan(scene, A, "first");
    send_plan(scene, A, "second");
    pass(scene, SECOND_MS);
    assert_int_equal(scene->agents[B].prepares, prepares);
    assert_int_equal(scene->agents[E].prepares, 0);
    for (int i = C; i <= D; i++) {
        assert_true(scene->agents[i].is_spare);
        assert_int_equal(scene->agents[i].plans, 2);
        assert_told(scene, i, 1, 2);
    }
}

static void test_a_host_is_told_its_likely_ranks_without_a_plan(void **state) {
    struct scene *scene = *state;
    submit(scene, 1, &defaults);
    join(scene, B, "b", 0);
    assert_told(scene, B, 1, 2);
}

static void test_a_spare_that_cannot_be_used_is_let_off_and_another_is_found(void **state) {
    struct scene *scene = *state;
    run_with_plan(scene, 5, 2, 2);
    core_drain(scene->core, host_of(scene, C), DRAIN_NOW, NEVER);
    decide(scene);
    assert_false(scene->agents[C].is_spare);
    assert_true(scene->agents[E].is_spare);
    assert_int_equal(scene->agents[E].plans, 1);
}

static void test_a_plan_is_taken_only_from_a_host_with_ranks_and_within_its_limit(void **state) {
    struct scene *scene = *state;
    run_with_plan(scene, 4, 2, 2);
    g_autofree char *large = g_strnfill((256 << 10) + 1, 'x');
    send_plan(scene, C, "from a spare");
    send_plan(scene, A, large);
    assert_int_equal(scene->agents[D].plans, 1);
    send_plan(scene, A, large + 1);
    assert_int_equal(scene->agents[D].plans, 2);
}

static void test_preload_none_has_no_spares(void **state) {
    struct scene *scene = *state;
    struct job_policy policy = defaults;
    policy.preload = PRELOAD_NONE;
    submit(scene, 3, &policy);
    send_plan(scene, A, "plan");
    assert_int_equal(scene->agents[C].prepares, 0);
}

static void test_named_modules_need_no_plan_and_do_not_hold_the_first_start(void **state) {
    struct scene *scene = *state;
    struct job_policy policy = defaults;
    policy.preload = PRELOAD_MODULES;
    for (int i = A; i <= C; i++) {
        join(scene, i, (char[]){(char)('a' + i), '\0'}, 0);
        scene->agents[i].report.is_warming = true;
    }
    submit(scene, 0, &policy);
    assert_int_equal(world_size(scene), 2);
    assert_true(scene->agents[C].is_spare);
}

static void test_growth_waits_for_the_imports_of_old_hosts_and_new(void **state) {
    struct scene *scene = *state;
    run_with_plan(scene, 2, 1, 4);
    join(scene, D, "d", 0);
    join(scene, C, "c", 0);
    set_warming(scene, A, true);
    pass(scene, MINUTE_MS);
    g_autofree char *why = explain_job(scene->core, scene->job);
    assert_string_equal(why, "will reset once its imports are done on a, d, c");
    for (int i = A; i <= D; i++)
        assert_told(scene, i, i, 4);

    set_warming(scene, C, false);
    set_warming(scene, D, false);
    assert_int_equal(world_size(scene), 2);
    set_warming(scene, A, false);
    assert_int_equal(world_size(scene), 4);
    for (int i = A; i <= D; i++)
        assert_int_equal(allocation_find(scene->job, host_of(scene, i))->node->first_rank, i);
}

static void test_each_wait_has_two_minutes(void **state) {
    struct scene *scene = *state;
    run_with_plan(scene, 1, 1, 2);
    join(scene, B, "b", 0);
    pass(scene, MINUTE_MS);
    leave(scene, B);
    assert_told(scene, A, 0, 1);
    join(scene, C, "c", 0);
    assert_int_equal(time_to_next(scene), 2 * MINUTE_MS);
}

static void test_growth_after_a_write_is_warm_before_it_watches(void **state) {
    struct scene *scene = *state;
    run_with_plan(scene, 1, 1, 2);
    scene->job->policy.grow = GROW_AFTER_WRITE;
    join(scene, B, "b", 0);
    assert_int_equal(scene->job->generation.write_watch, WRITE_UNWATCHED);
    set_warming(scene, B, false);
    set_warming(scene, A, true);
    assert_int_equal(scene->job->generation.write_watch, WRITE_WATCHED);
    scene->agents[A].report.saw_write = scene->agents[A].must_report = true;
    decide(scene);
    assert_int_equal(world_size(scene), 2);
}

static void test_a_drain_waits_for_the_spare_that_takes_over(void **state) {
    struct scene *scene = *state;
    run_with_plan(scene, 5, 3, 3);
    core_drain(scene->core, host_of(scene, B), DRAIN_NOW, NEVER);
    pass(scene, MINUTE_MS);
    assert_int_equal(scene->job->generation.number, 0);
    assert_told(scene, D, 1, 3);
    set_warming(scene, D, false);
    assert_int_equal(scene->job->generation.number, 1);
    assert_true(scene->agents[E].report.is_warming);
}

static void test_a_deadline_keeps_two_graces_clear(void **state) {
    struct scene *scene = *state;
    run_with_plan(scene, 4, 2, 2);
    core_drain(scene->core, host_of(scene, A), DRAIN_NOW, MINUTE_MS);
    pass(scene, 40 * SECOND_MS - TICK_MS);
    assert_int_equal(scene->job->phase, PHASE_RUNNING);
    assert_int_equal(scene->job->generation.number, 0);
    pass(scene, TICK_MS);
    assert_int_equal(scene->job->generation.number, 1);
}

static void test_scaling_down_waits_for_the_hosts_that_stay(void **state) {
    struct scene *scene = *state;
    run_with_plan(scene, 2, 1, 2);
    set_warming(scene, A, true);
    set_warming(scene, B, true);
    assert_int_equal(core_scale(scene->core, scene->job, 1, 1, &(struct muster_error){0}), 0);
    pass(scene, MINUTE_MS);
    assert_int_equal(world_size(scene), 2);
    assert_told(scene, A, 0, 1);
    set_warming(scene, A, false);
    assert_int_equal(world_size(scene), 1);
}

static void test_a_host_that_is_leaving_does_not_wait(void **state) {
    struct scene *scene = *state;
    run_with_plan(scene, 3, 2, 2);
    core_host_report(scene->core, host_of(scene, B),
                     &(struct host_report){.shutdown_reason = "is leaving", NEVER});
    assert_int_equal(time_to_next(scene), 0);
}

static void test_a_failure_ends_the_wait(void **state) {
    struct scene *scene = *state;
    run_with_plan(scene, 1, 1, 2);
    join(scene, B, "b", 0);
    pass(scene, SECOND_MS);
    crash(scene, A);
    assert_int_equal(time_to_next(scene), 0);
    assert_int_equal(world_size(scene), 2);
}

static void test_ranks_in_place_wait_only_for_hosts_that_need_new_processes(void **state) {
    struct scene *scene = *state;
    scene->is_in_place = true;
    run_with_plan(scene, 3, 2, 2);
    set_warming(scene, A, true);
    core_drain(scene->core, host_of(scene, B), DRAIN_NOW, NEVER);
    pass(scene, SECOND_MS);
    assert_null(scene->job->generation.invitation);
    set_warming(scene, C, false);
    assert_non_null(scene->job->generation.invitation);
}

static void test_the_first_start_waits_a_minute_for_a_host_that_fetches_the_code(void **state) {
    struct scene *scene = *state;
    struct job_policy policy = defaults;
    policy.min = 1;
    policy.max = 2;
    join(scene, A, "a", 0);
    join(scene, B, "b", 0);
    scene->agents[B].report.awaits_code = true;
    submit(scene, 0, &policy);
    assert_int_equal(time_to_follow(scene, -1), MINUTE_MS);
    assert_int_equal(world_size(scene), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_the_first_start_waits_a_minute_for_a_host_that_fetches_the_code),
        TEST(test_two_spares_get_each_plan_once),
        TEST(test_a_host_is_told_its_likely_ranks_without_a_plan),
        TEST(test_a_spare_that_cannot_be_used_is_let_off_and_another_is_found),
        TEST(test_a_plan_is_taken_only_from_a_host_with_ranks_and_within_its_limit),
        TEST(test_preload_none_has_no_spares),
        TEST(test_named_modules_need_no_plan_and_do_not_hold_the_first_start),
        TEST(test_growth_waits_for_the_imports_of_old_hosts_and_new),
        TEST(test_each_wait_has_two_minutes),
        TEST(test_growth_after_a_write_is_warm_before_it_watches),
        TEST(test_a_drain_waits_for_the_spare_that_takes_over),
        TEST(test_a_deadline_keeps_two_graces_clear),
        TEST(test_scaling_down_waits_for_the_hosts_that_stay),
        TEST(test_a_host_that_is_leaving_does_not_wait),
        TEST(test_a_failure_ends_the_wait),
        TEST(test_ranks_in_place_wait_only_for_hosts_that_need_new_processes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
