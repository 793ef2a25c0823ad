#include <sys/mman.h>

#include "os/clock.h"
#include "tests/unit/unit.h"
#include "worker/progress/page.h"

#define STEP_US INT64_C(10000)

struct rank {
    struct local_pace pace;
    struct hook_reading hooks;
    struct pulse_reading pulse;
    int64_t now_us;
};

static int set_up(void **state) {
    struct rank *rank = *state = g_new0(struct rank, 1);
    rank->now_us = 1000 * STEP_US;
    return 0;
}

static int tear_down(void **state) {
    g_free(*state);
    return 0;
}

/* Each has been read as it ended. */
static void step(struct rank *rank, int count, int64_t waited_us, int64_t saving_us) {
    for (int i = 0; i < count; i++) {
        struct hook_reading before = rank->hooks, *now = &rank->hooks;
        now->steps++;
        now->step++;
        now->waited_us += waited_us;
        now->saving_us += saving_us;
        rank->now_us += STEP_US + waited_us + saving_us;
        struct step_mark mark = {now->steps, rank->now_us, now->waited_us, now->saving_us};
        pace_add_hooks(&rank->pace, &before, now, &mark, 1);
    }
}

static void beat(struct rank *rank, int count, int64_t number) {
    struct pulse_reading before = rank->pulse, *now = &rank->pulse;
    *now = (struct pulse_reading){true,
                                  before.beats + count,
                                  number,
                                  .beat_ms = rank->now_us / 1000,
                                  .first_beat_ms = before.first_beat_ms ?: rank->now_us / 1000,
                                  .first_step = before.first_step ?: number};
    pace_add_pulse(&rank->pace, &before, now);
}

static void saves_and_pauses_are_told_from_slow_steps(void **state) {
    struct rank *rank = *state;
    step(rank, 10, 0, 0);
    step(rank, 1, 0, 70000);
    step(rank, 1, 3000000, 0);
    step(rank, 10, STEP_US, 0);
    const struct step_times *times = &rank->pace.times;
    assert_int_equal(times->saving_us, 70000);
    assert_int_equal(times->paused_us, 3000000);
    assert_int_equal(times->longest_us, 3000000 + STEP_US);
    assert_int_equal(times->usual_us, 2 * STEP_US);
}

static void the_optimizers_state_numbers_the_steps(void **state) {
    struct rank *rank = *state;
    step(rank, 5, 0, 0);
    assert_false(pace_numbers(&rank->pace).is_numbered);
    rank->hooks.is_numbered = true;
    rank->hooks.step += 100;
    step(rank, 5, 0, 0);
    struct step_numbers numbers = pace_numbers(&rank->pace);
    assert_true(numbers.is_numbered && numbers.step == 110 && numbers.from == 100);
}

static void a_new_optimizer_leaves_the_step_that_was_gone_on_from(void **state) {
    struct rank *rank = *state;
    rank->hooks = (struct hook_reading){.is_numbered = true, .step = 100};
    step(rank, 20, 0, 0);
    rank->hooks.step = 0;
    step(rank, 5, 0, 0);
    struct step_numbers numbers = pace_numbers(&rank->pace);
    assert_true(numbers.from == 100 && numbers.to == 5 && numbers.fallen == 120);
    assert_false(numbers.has_new_optimizer);
    pace_prepare_report(&rank->pace, rank->now_us / 1000, PACE_SAMPLES);
    assert_float_equal(rank->pace.times.steps_per_second, 100, 0.01);

    rank->pace = (struct local_pace){0};
    rank->hooks.step = 0;
    step(rank, 5, 0, 0);
    assert_true(pace_numbers(&rank->pace).has_new_optimizer);
}

static void rare_heartbeats_number_the_steps_round_them(void **state) {
    struct rank *rank = *state;
    for (int number = 520; number <= 560; number += 20) {
        step(rank, 20, 0, 0);
        beat(rank, 1, number);
    }
    step(rank, 7, 0, 0);
    struct step_numbers numbers = pace_numbers(&rank->pace);
    assert_float_equal(numbers.from, 500, 0.01);
    assert_float_equal(numbers.to, 567, 0.01);
}

static void the_first_number_does_not_move_with_the_pace(void **state) {
    struct rank *rank = *state;
    for (int number = 41; number <= 100; number++) {
        step(rank, 1, number > 95 ? 3 * STEP_US : 0, 0);
        rank->now_us += STEP_US / 2;
        beat(rank, 1, number);
    }
    assert_float_equal(pace_numbers(&rank->pace).from, 40, 0.01);
}

static void heartbeats_alone_give_steps_and_a_rate_until_they_stop(void **state) {
    struct rank *rank = *state;
    beat(rank, 1, 1);
    rank->now_us += 100 * STEP_US;
    beat(rank, 100, 101);
    pace_prepare_report(&rank->pace, rank->now_us / 1000, PACE_SAMPLES);
    assert_int_equal(rank->pace.times.last.steps, 101);
    assert_float_equal(rank->pace.times.steps_per_second, 100, 0.01);
    pace_prepare_report(&rank->pace, rank->now_us / 1000 + SECOND_MS, PACE_SAMPLES);
    assert_float_equal(rank->pace.times.steps_per_second, 0, 0);
}

static void steps_that_heartbeats_time_have_the_waits_that_the_hooks_saw(void **state) {
    struct rank *rank = *state;
    for (int number = 1; number <= 10; number++) {
        struct hook_reading before = rank->hooks;
        rank->hooks.waited_us += 3 * STEP_US;
        rank->now_us += 4 * STEP_US;
        pace_add_hooks(&rank->pace, &before, &rank->hooks, NULL, 0);
        beat(rank, 1, number);
    }
    pace_prepare_report(&rank->pace, rank->now_us / 1000, PACE_SAMPLES);
    assert_float_equal(rank->pace.times.wait_share, 0.75, 1e-6);
    assert_int_equal(rank->pace.times.samples[0].waited_us, 3 * STEP_US);
}

static void merged_samples_keep_their_sums(void **state) {
    struct rank *rank = *state;
    step(rank, 1001, 500, 0);
    pace_prepare_report(&rank->pace, rank->now_us / 1000, 8);
    const struct step_times *times = &rank->pace.times;
    struct pace_sample sum = {0};
    for (size_t i = 0; i < times->sample_count; i++) {
        sum.steps += times->samples[i].steps;
        sum.took_us += times->samples[i].took_us;
        sum.waited_us += times->samples[i].waited_us;
    }
    assert_in_range(times->sample_count, 1, 8);
    assert_int_equal(sum.steps, 1000);
    assert_int_equal(sum.took_us, 1000 * (STEP_US + 500));
    assert_int_equal(sum.waited_us, 1000 * 500);
}

/* Under the sanitizers, this also shows that no sum overflows. */
static void a_page_may_hold_anything(void **state) {
    static const int64_t values[] = {0, 1, -1, 2000, INT64_MAX, INT64_MIN, INT64_C(1) << 39};
    static struct step_mark marks[HOOK_PAGE_MARKS];
    struct rank *rank = *state;
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    struct hook_page *page = hook_page_new();
    size_t size = lseek(hook_page_descriptor(page), 0, SEEK_END);
    int64_t *words = mmap(NULL, size, PROT_WRITE, MAP_SHARED, hook_page_descriptor(page), 0);
    assert_int_equal(ftruncate(hook_page_descriptor(page), 0), -1);
    for (int round = 0; round < 500; round++) {
        for (size_t i = 0; i < size / sizeof *words; i++)
            words[i] = values[g_rand_int_range(random, 0, G_N_ELEMENTS(values))];
        struct hook_reading before = rank->hooks;
        size_t count = hook_page_read(page, before.steps, &rank->hooks, marks);
        pace_add_hooks(&rank->pace, &before, &rank->hooks, marks, count);
        pace_prepare_report(&rank->pace, clock_now_ms(), PACE_SAMPLES);
        assert_in_range(rank->pace.times.last.at_us, 0, (clock_now_ms() + 1) * 1000);
        assert_true(pace_numbers(&rank->pace).step >= 0);
    }
    munmap(words, size);
    hook_page_free(page);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(saves_and_pauses_are_told_from_slow_steps),
        TEST(the_optimizers_state_numbers_the_steps),
        TEST(a_new_optimizer_leaves_the_step_that_was_gone_on_from),
        TEST(rare_heartbeats_number_the_steps_round_them),
        TEST(the_first_number_does_not_move_with_the_pace),
        TEST(heartbeats_alone_give_steps_and_a_rate_until_they_stop),
        TEST(steps_that_heartbeats_time_have_the_waits_that_the_hooks_saw),
        TEST(merged_samples_keep_their_sums),
        TEST(a_page_may_hold_anything),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
