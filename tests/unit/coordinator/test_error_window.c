/* How long other ranks get to show their errors, and what is made of those. */
#include "tests/unit/coordinator/scene.h"

#define TRACEBACK "Traceback (most recent call last):\n  File \"train.py\", line 1"

static void run_on_three(struct scene *scene, int fatal_exit_code) {
    struct job_policy policy = defaults;
    policy.max = 3;
    policy.max_failures = UNLIMITED;
    policy.backoff_min_ms = policy.backoff_max_ms = policy.blacklist_after = 0;
    policy.fatal_exit_code = fatal_exit_code;
    submit(scene, 3, &policy);
}

static void lose_peer(struct scene *scene, int index) {
    end_rank(&scene->agents[index], (struct rank){.exit_code = 1, .lost_peer = true});
}

static void test_the_time_that_an_exit_took_counts(void **state) {
    static const int rows[][2] = {{0, 300}, {150, 100}, {250, 0}, {255, 0}};
    struct scene *scene = *state;
    run_on_three(scene, 0);
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        end_rank(&scene->agents[B], (struct rank){.exit_code = 1, .exit_took_ms = rows[i][0]});
        assert_int_equal(time_to_next(scene), rows[i][1]);
        assert_true(scene->job->last_failure.blames_host);
    }
}

static void test_a_fatal_exit_has_the_whole_wait(void **state) {
    struct scene *scene = *state;
    run_on_three(scene, 42);
    pass(scene, MINUTE_MS);
    end_rank(&scene->agents[A], (struct rank){.exit_code = 1, .exit_took_ms = 255});
    crash(scene, B);
    assert_int_equal(time_to_next(scene), 300);
}

static void test_errors_on_two_hosts_end_the_wait_except_at_the_start(void **state) {
    struct scene *scene = *state;
    run_on_three(scene, 0);
    for (int has_started = 0; has_started < 2; has_started++) {
        pass(scene, has_started * MINUTE_MS);
        crash(scene, A);
        crash(scene, B);
        assert_int_equal(time_to_next(scene), has_started ? 0 : 300);
        assert_false(scene->job->last_failure.blames_host);
    }
}

static void test_a_host_that_has_shown_nothing_is_waited_for(void **state) {
    struct scene *scene = *state;
    run_on_three(scene, 0);
    pass(scene, MINUTE_MS);
    crash(scene, A);
    lose_peer(scene, B);
    assert_int_equal(time_to_next(scene), 300);
}

static void test_a_stopped_rank_shares_the_blame_only_if_its_error_is_known(void **state) {
    struct scene *scene = *state;
    run_on_three(scene, 0);
    for (int is_known = 0; is_known < 2; is_known++) {
        crash(scene, A);
        end_rank(&scene->agents[B],
                 (struct rank){.signo = 15,
                               .after_notice = true,
                               .by_our_signal = true,
                               .had_raised = true,
                               .message = is_known ? TRACEBACK "\nValueError: x" : TRACEBACK});
        time_to_next(scene);
        assert_int_equal(scene->job->last_failure.rank, 0);
        assert_int_equal(scene->job->last_failure.blames_host, !is_known);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_the_time_that_an_exit_took_counts),
        TEST(test_a_fatal_exit_has_the_whole_wait),
        TEST(test_errors_on_two_hosts_end_the_wait_except_at_the_start),
        TEST(test_a_host_that_has_shown_nothing_is_waited_for),
        TEST(test_a_stopped_rank_shares_the_blame_only_if_its_error_is_known),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
