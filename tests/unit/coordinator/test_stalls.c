/* Stalls, collectives that time out, and stragglers, from the reports of a job on a, b and c. */
#include "coordinator/core/progress/reports.h"
#include "tests/unit/coordinator/scene.h"

#define STEPS_PER_REPORT 8
#define TIMED_OUT "RuntimeError: [gloo/transport/tcp/unbound_buffer.cc] Timed out waiting 9000ms"

static struct pace paces[HOSTS];
static struct rank_progress answers[HOSTS];
static int generations[HOSTS];
static int slow_host, slow_rank;

static const struct node *node_on(const struct scene *scene, int host) {
    const struct connection *connection = scene->agents[host].connection;
    const struct allocation *allocation =
        connection ? allocation_find(scene->job, connection->host) : NULL;
    return allocation ? allocation_busy_node(allocation) : NULL;
}

static void report(struct scene *scene, int host, const struct step_sample *sample) {
    struct pace *pace = &paces[host];
    pace->heard_ms = scene->core->now_ms;
    answers[host] = (struct rank_progress){
        pace->is_stopped ? RANK_IS_STOPPED : RANK_IS_ASLEEP,
        .has_heartbeat = pace->steps > 0,
        .quiet_for_ms = scene->core->now_ms - (pace->steps ? pace->active_ms : 0),
        .step = pace->steps,
        .collectives = pace->collectives,
    };
    scene->agents[host].rank.progress = &answers[host];
    struct rank_pace_report rank = {*pace, sample, sample != NULL};
    core_pace_report(scene->core, scene->agents[host].connection->host,
                     &(struct pace_report){JOB, generations[host], &rank, 1});
}

static void forget_pace(const struct scene *scene, int host) {
    generations[host] = scene->job->generation.number;
    paces[host] = (struct pace){.has_hooks = true,
                                .first_step_ms = NEVER,
                                .last_step_ms = NEVER,
                                .active_ms = NEVER,
                                .waiting_since_ms = NEVER};
}

static void train(struct scene *scene, int seconds) {
    for (; seconds > 0; seconds--) {
        pass(scene, SECOND_MS);
        bool is_slow[HOSTS], has_slow = false;
        for (int host = 0; host < HOSTS; host++) {
            const struct node *node = node_on(scene, host);
            has_slow |= is_slow[host] =
                node && (host == slow_host || node->first_rank == slow_rank);
        }
        for (int host = 0; host < HOSTS; host++) {
            struct pace *pace = &paces[host];
            if (!node_on(scene, host))
                continue;
            if (generations[host] != scene->job->generation.number)
                forget_pace(scene, host);
            pace->collectives = pace->steps += STEPS_PER_REPORT;
            pace->active_ms = pace->last_step_ms = scene->core->now_ms;
            pace->first_step_ms = MIN(pace->first_step_ms, scene->core->now_ms);
            pace->waiting_since_ms = NEVER;
            pace->usual_step_us = 1000000 / STEPS_PER_REPORT;
            report(scene, host,
                   &(struct step_sample){pace->steps, STEPS_PER_REPORT, 1000000,
                                         has_slow && !is_slow[host] ? 200000 : 0});
        }
    }
    decide(scene);
}

static void stand_still(struct scene *scene, int seconds) {
    for (; seconds > 0; seconds--) {
        for (int host = A; host <= C; host++)
            report(scene, host, NULL);
        pass(scene, SECOND_MS);
    }
}

/* -1 has them all wait. */
static void wait_for(struct scene *scene, int awaited) {
    for (int host = A; host <= C; host++) {
        paces[host].collectives += host != awaited;
        paces[host].waiting_since_ms = host == awaited ? NEVER : scene->core->now_ms;
    }
}

static struct scene *begin(void **state, int hosts, bool replaces) {
    struct scene *scene = *state;
    struct job_policy policy = defaults;
    policy.min = policy.max = 3;
    policy.replaces_stragglers = replaces;
    submit(scene, hosts, &policy);
    slow_host = slow_rank = -1;
    for (int host = 0; host < HOSTS; host++)
        forget_pace(scene, host);
    return scene;
}

static void test_a_stall_names_the_awaited_rank_once_and_ends_nothing(void **state) {
    struct scene *scene = begin(state, 3, false);
    train(scene, 5);
    wait_for(scene, B);
    stand_still(scene, 29);
    assert_int_equal(scene->events[EVENT_STALLED], 0);
    stand_still(scene, 600);
    assert_int_equal(scene->events[EVENT_STALLED], 1);
    assert_int_equal(scene->blamed_rank, 1);
    train(scene, 1);
    assert_int_equal(scene->events[EVENT_STALL_ENDED], 1);
    assert_int_equal(scene->job->generation.number, 0);
}

static void test_past_pauses_excuse_a_stall_but_not_for_a_minute_of_waiting(void **state) {
    struct scene *scene = begin(state, 3, false);
    train(scene, 5);
    stand_still(scene, 28);
    train(scene, 5);
    stand_still(scene, 80);
    train(scene, 5);
    wait_for(scene, C);
    stand_still(scene, 45);
    assert_int_equal(scene->events[EVENT_STALLED], 0);
    stand_still(scene, 10);
    assert_int_equal(scene->events[EVENT_STALLED], 1);
    assert_int_equal(scene->blamed_rank, 2);
}

static void test_before_the_first_step_only_waiting_is_a_stall(void **state) {
    struct scene *scene = begin(state, 3, false);
    for (int host = A; host <= C; host++)
        paces[host].collectives = 2;
    stand_still(scene, 600);
    assert_int_equal(scene->events[EVENT_STALLED], 0);
    wait_for(scene, C);
    stand_still(scene, 60);
    assert_int_equal(scene->blamed_rank, 2);
}

static void test_a_paused_watch_excuses_all_but_a_stopped_rank(void **state) {
    struct scene *scene = begin(state, 3, false);
    train(scene, 5);
    paces[A].is_paused = true;
    wait_for(scene, A);
    stand_still(scene, 600);
    assert_int_equal(scene->events[EVENT_STALLED], 0);
    paces[C].is_stopped = true;
    stand_still(scene, 15);
    assert_int_equal(scene->blamed_rank, 2);
    paces[C].is_stopped = false;
    stand_still(scene, 100);
    assert_int_equal(scene->events[EVENT_STALLED], 1);
    assert_int_equal(scene->events[EVENT_STALL_ENDED], 1);
}

static void test_nobody_is_named_when_all_wait(void **state) {
    struct scene *scene = begin(state, 3, false);
    train(scene, 5);
    paces[B].steps++;
    wait_for(scene, -1);
    stand_still(scene, 40);
    assert_int_equal(scene->blamed_rank, -1);
    assert_int_equal(scene->events[EVENT_STALLED], 1);
}

static const struct failure *end_waits(struct scene *scene, char *error) {
    end_rank(&scene->agents[A], (struct rank){.exit_code = 1, .message = error});
    time_to_next(scene);
    return &scene->job->last_failure;
}

static void test_after_a_time_out_the_awaited_rank_is_the_root_cause(void **state) {
    struct scene *scene = begin(state, 3, false);
    train(scene, 5);
    wait_for(scene, C);
    stand_still(scene, 9);
    const struct failure *failure = end_waits(scene, TIMED_OUT);
    assert_true(failure->kind == FAILURE_HANG && failure->rank == 2 && failure->blames_host);
}

static void test_a_rank_that_timed_out_first_and_is_slow_to_exit_is_not(void **state) {
    struct scene *scene = begin(state, 3, false);
    train(scene, 5);
    wait_for(scene, -1);
    paces[A].collectives++;
    stand_still(scene, 8);
    paces[C].waiting_since_ms = NEVER;
    stand_still(scene, 1);
    const struct failure *failure = end_waits(scene, TIMED_OUT);
    assert_true(failure->kind == FAILURE_EXIT && !failure->blames_host);
}

static void test_nor_is_one_that_evaluates_while_a_connection_breaks(void **state) {
    struct scene *scene = begin(state, 3, false);
    train(scene, 5);
    wait_for(scene, C);
    stand_still(scene, 40);
    assert_int_equal(end_waits(scene, "Connection closed by peer")->kind, FAILURE_EXIT);
}

static void test_by_default_a_straggler_is_only_reported(void **state) {
    struct scene *scene = begin(state, 4, false);
    slow_host = B;
    train(scene, 100);
    assert_int_equal(scene->events[EVENT_STRAGGLER], 1);
    assert_int_equal(scene->blamed_rank, 1);
    assert_float_equal(stragglers_cost(scene->job), 0.2, 0.01);
    assert_int_equal(scene->job->resets, 0);
}

static void test_a_slow_host_is_replaced_once_there_is_a_spare(void **state) {
    struct scene *scene = begin(state, 3, true);
    slow_host = B;
    train(scene, 100);
    assert_int_equal(scene->job->resets, 0);
    join(scene, D, "d", 0);
    join(scene, E, "e", 0);
    train(scene, 100);
    assert_true(scene->job->resets == 1 && scene->job->failures == 0);
    assert_true(node_on(scene, D) && !node_on(scene, B));
    leave(scene, D);
    train(scene, 10);
    assert_true(node_on(scene, E) && !node_on(scene, B));
    leave(scene, E);
    train(scene, 10);
    assert_non_null(node_on(scene, B));
}

static void test_a_spare_need_not_be_warm_to_take_over_a_home_rank(void **state) {
    struct scene *scene = *state;
    scene->is_in_place = true;
    begin(state, 4, true)->job->keeps_home_ranks = true;
    slow_host = B;
    train(scene, 100);
    assert_true(node_on(scene, D) && !node_on(scene, B));
}

static void test_a_host_that_is_slow_for_a_while_stays(void **state) {
    struct scene *scene = begin(state, 4, true);
    slow_host = B;
    train(scene, 12);
    slow_host = -1;
    train(scene, 100);
    assert_true(scene->events[EVENT_STRAGGLER] == 1 && scene->events[EVENT_STRAGGLER_CLEARED] == 1);
    assert_int_equal(scene->job->resets, 0);
}

static void test_slowness_that_follows_the_rank_clears_the_host(void **state) {
    struct scene *scene = begin(state, 5, true);
    slow_rank = 0;
    train(scene, 200);
    assert_int_equal(scene->job->resets, 1);
    assert_true(scene->events[EVENT_STRAGGLER] == 2 && scene->events[EVENT_STRAGGLER_CLEARED] == 1);
    leave(scene, C);
    train(scene, 200);
    assert_non_null(node_on(scene, A));
    assert_int_equal(scene->job->resets, 2);
}

static void test_no_host_is_replaced_at_the_reset_limit(void **state) {
    struct scene *scene = begin(state, 4, true);
    scene->job->policy.reset_limit = 0;
    slow_host = B;
    train(scene, 100);
    assert_true(scene->job->generation.number == 0 && !scene->job->outcome);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_a_stall_names_the_awaited_rank_once_and_ends_nothing),
        TEST(test_past_pauses_excuse_a_stall_but_not_for_a_minute_of_waiting),
        TEST(test_before_the_first_step_only_waiting_is_a_stall),
        TEST(test_a_paused_watch_excuses_all_but_a_stopped_rank),
        TEST(test_nobody_is_named_when_all_wait),
        TEST(test_after_a_time_out_the_awaited_rank_is_the_root_cause),
        TEST(test_a_rank_that_timed_out_first_and_is_slow_to_exit_is_not),
        TEST(test_nor_is_one_that_evaluates_while_a_connection_breaks),
        TEST(test_by_default_a_straggler_is_only_reported),
        TEST(test_a_slow_host_is_replaced_once_there_is_a_spare),
        TEST(test_a_spare_need_not_be_warm_to_take_over_a_home_rank),
        TEST(test_a_host_that_is_slow_for_a_while_stays),
        TEST(test_slowness_that_follows_the_rank_clears_the_host),
        TEST(test_no_host_is_replaced_at_the_reset_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
