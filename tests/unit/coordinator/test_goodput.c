#include <math.h>

#include "coordinator/core/progress/goodput.h"
#include "coordinator/core/progress/step_history.h"
#include "tests/unit/coordinator/scene.h"

#define STEP_MS 100

static void report(struct scene *scene, int host, struct pace pace, struct step_sample sample) {
    pace.heard_ms = scene->core->now_ms;
    struct rank_pace_report rank = {pace, &sample, sample.steps > 0};
    core_pace_report(scene->core, scene->agents[host].connection->host,
                     &(struct pace_report){JOB, scene->job->generation.number, &rank, 1});
}

/* Steps `first` to `last` pass from now. `pace` has what is to be reported beside them. */
static struct pace train(struct scene *scene, int first, int last, struct pace pace) {
    pace.steps = last - first + 1;
    pace.step = last - pace.fallen_steps;
    pace.from_step = first - 1;
    pace.to_step = (double)pace.step;
    pace.usual_step_us = STEP_MS * 1000;
    pace.first_step_ms = scene->core->now_ms + STEP_MS;
    pass(scene, pace.steps * STEP_MS + pace.saving_ms + pace.paused_ms);
    pace.last_step_ms = scene->core->now_ms;
    int64_t timed = pace.steps - 1;
    report(scene, A, pace, (struct step_sample){pace.steps, timed, timed * STEP_MS * 1000});
    return pace;
}

static const struct pace numbered = {.is_numbered = true};

static struct time_split split_of(const struct scene *scene) {
    return goodput_split(scene->job, scene->core->now_ms);
}

static int64_t restart(struct scene *scene) {
    crash(scene, A);
    return time_to_next(scene);
}

/* So that no host is excluded, and then comes back in the middle of a run. */
static void submit_without_blame(struct scene *scene) {
    struct job_policy policy = defaults;
    policy.blacklist_after = 0;
    submit(scene, 2, &policy);
}

static void goodput_is_unknown_until_a_step(void **state) {
    struct scene *scene = *state;
    submit(scene, 2, &defaults);
    pass(scene, 5000);
    report(scene, A, (struct pace){0}, (struct step_sample){0});
    assert_true(isnan(goodput_share(scene->job, scene->core->now_ms)));
    train(scene, 1, 50, numbered);
    assert_float_equal(goodput_share(scene->job, scene->core->now_ms), 0.5, 1e-6);
}

static void each_loss_has_its_cause(void **state) {
    struct scene *scene = *state;
    submit(scene, 2, &defaults);
    pass(scene, 6000);
    train(
        scene, 1, 100,
        (struct pace){.is_numbered = true, .imports_ms = 3000, .saving_ms = 700, .paused_ms = 900});
    int64_t reset_ms = restart(scene);
    pass(scene, 2000);
    train(scene, 81, 130, (struct pace){.is_numbered = true, .loading_ms = 500});

    struct time_split split = split_of(scene);
    const int64_t lost_ms[LOSS_COUNT] = {
        [LOSS_RESET] = reset_ms, [LOSS_STARTUP] = 4500, [LOSS_IMPORTS] = 3000,
        [LOSS_LOADING] = 500,    [LOSS_SAVING] = 700,   [LOSS_PAUSES] = 900,
        [LOSS_REPEATED] = 2000,
    };
    assert_int_equal(split.kept_ms, 130 * STEP_MS);
    for (enum loss loss = 0; loss < LOSS_COUNT; loss++)
        assert_int_equal(split.lost_ms[loss], lost_ms[loss]);
    assert_int_equal(scene->job->generation.reset_ms, reset_ms + 2000 + STEP_MS);
}

static void one_ranks_save_is_not_also_the_others_pause(void **state) {
    struct scene *scene = *state;
    submit(scene, 2, &defaults);
    struct pace pace = train(scene, 1, 10, (struct pace){.saving_ms = 3000});
    pace.paused_ms = pace.saving_ms;
    pace.saving_ms = 0;
    report(scene, B, pace, (struct step_sample){0});
    assert_int_equal(split_of(scene).lost_ms[LOSS_SAVING], 3000);
    assert_int_equal(split_of(scene).lost_ms[LOSS_PAUSES], 0);
    assert_int_equal(split_of(scene).kept_ms, 10 * STEP_MS);
}

static void a_job_that_starts_from_nothing_keeps_nothing(void **state) {
    struct scene *scene = *state;
    submit(scene, 2, &defaults);
    train(scene, 1, 100, numbered);
    restart(scene);
    train(scene, 1, 10, (struct pace){.is_numbered = true, .has_new_optimizer = true});
    assert_int_equal(split_of(scene).kept_ms, 10 * STEP_MS);
    assert_int_equal(split_of(scene).lost_ms[LOSS_REPEATED], 100 * STEP_MS);
}

static void a_second_optimizers_count_repeats_no_step(void **state) {
    struct scene *scene = *state;
    submit_without_blame(scene);
    train(scene, 1, 60, numbered);
    restart(scene);
    train(scene, 61, 130, (struct pace){.is_numbered = true, .fallen_steps = 100});
    assert_int_equal(split_of(scene).lost_ms[LOSS_REPEATED], 0);
    restart(scene);
    train(scene, 21, 50, numbered);
    assert_int_equal(split_of(scene).lost_ms[LOSS_REPEATED], 10 * STEP_MS);
    assert_int_equal(split_of(scene).kept_ms, 150 * STEP_MS);
    assert_false(scene->job->goodput.is_upper_bound);
}

static void a_new_optimizer_after_a_save_gives_an_upper_bound(void **state) {
    struct scene *scene = *state;
    submit_without_blame(scene);
    const struct pace fresh = {.is_numbered = true, .has_new_optimizer = true, .saving_ms = 500};
    train(scene, 1, 100, fresh);
    assert_false(scene->job->goodput.is_upper_bound);
    restart(scene);
    train(scene, 1, 10, fresh);
    assert_true(scene->job->goodput.is_upper_bound);
    restart(scene);
    train(scene, 11, 20, numbered);
    assert_true(scene->job->goodput.is_upper_bound);
    assert_int_equal(split_of(scene).kept_ms, 120 * STEP_MS);
}

static void the_time_that_python_takes_to_exit_is_no_pause(void **state) {
    struct scene *scene = *state;
    submit(scene, 2, &defaults);
    struct pace pace = train(scene, 1, 100, numbered);
    for (int second = 0; second < 7; second++) {
        pass(scene, SECOND_MS);
        pace.has_ended = second >= 3;
        report(scene, A, pace, (struct step_sample){0});
    }
    assert_int_equal(split_of(scene).lost_ms[LOSS_PAUSES], 3000);
    assert_int_equal(split_of(scene).lost_ms[LOSS_SHUTDOWN], 4000);
    int64_t reset_ms = restart(scene);
    assert_int_equal(split_of(scene).lost_ms[LOSS_PAUSES], 3000);
    assert_int_equal(split_of(scene).lost_ms[LOSS_RESET], 4000 + reset_ms);
}

static void steps_without_numbers_give_an_upper_bound(void **state) {
    struct scene *scene = *state;
    submit(scene, 2, &defaults);
    train(scene, 1, 100, (struct pace){0});
    restart(scene);
    train(scene, 1, 10, (struct pace){0});
    assert_true(scene->job->goodput.is_upper_bound);
    assert_int_equal(split_of(scene).kept_ms, 110 * STEP_MS);
}

static void steps_that_were_never_reported_count_once_they_are_gone_on_from(void **state) {
    struct scene *scene = *state;
    submit(scene, 2, &defaults);
    train(scene, 1, 100, numbered);
    pass(scene, 30 * STEP_MS);
    restart(scene);
    train(scene, 121, 130, numbered);
    assert_int_equal(split_of(scene).kept_ms, 130 * STEP_MS);
}

static void a_reset_lasts_through_generations_without_a_step(void **state) {
    struct scene *scene = *state;
    submit(scene, 2, &defaults);
    train(scene, 1, 10, numbered);
    int64_t fault_ms = scene->core->now_ms;
    restart(scene);
    pass(scene, 1000);
    restart(scene);
    assert_int_equal(scene->job->last_reset_ms, 0);
    int64_t step_ms = train(scene, 11, 20, numbered).first_step_ms;
    assert_int_equal(scene->job->last_reset_ms, step_ms - fault_ms);
}

static void a_stall_is_a_loss_while_it_lasts(void **state) {
    struct scene *scene = *state;
    submit(scene, 2, &defaults);
    struct pace pace = train(scene, 1, 100, numbered);
    pass(scene, 90 * SECOND_MS);
    report(scene, A, pace, (struct step_sample){0});
    assert_float_equal(goodput_share(scene->job, scene->core->now_ms), 0.1, 1e-6);
}

static void the_history_stays_bounded_and_keeps_its_means(void **state) {
    struct scene *scene = *state;
    submit(scene, 2, &defaults);
    train(scene, 1, 100, numbered);
    assert_int_equal(scene->job->step_history->columns, 100);
    restart(scene);
    train(scene, 101, 1000, numbered);
    const struct step_history *history = scene->job->step_history;
    assert_int_equal(history->width, 8);
    assert_int_equal(history->columns, 125);
    for (int i = 0; i < history->columns; i++)
        assert_float_equal(history->cells[0][i].seconds / history->cells[0][i].steps, 0.1, 1e-4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(goodput_is_unknown_until_a_step),
        TEST(each_loss_has_its_cause),
        TEST(one_ranks_save_is_not_also_the_others_pause),
        TEST(a_job_that_starts_from_nothing_keeps_nothing),
        TEST(a_second_optimizers_count_repeats_no_step),
        TEST(a_new_optimizer_after_a_save_gives_an_upper_bound),
        TEST(the_time_that_python_takes_to_exit_is_no_pause),
        TEST(steps_without_numbers_give_an_upper_bound),
        TEST(steps_that_were_never_reported_count_once_they_are_gone_on_from),
        TEST(a_reset_lasts_through_generations_without_a_step),
        TEST(a_stall_is_a_loss_while_it_lasts),
        TEST(the_history_stays_bounded_and_keeps_its_means),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
