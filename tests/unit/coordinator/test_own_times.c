/* Which ranks are held to be slow, on seeded random timings. */
#include <glib.h>

#include "coordinator/core/health/steps/own_times.h"
#include "tests/unit/unit.h"

#define RANKS_MAX 300

struct habits {
    int ranks;
    double step_us;
    double unevenness; /* A batch takes up to this share more or less. */
    int run;           /* A rank's batches are alike for this many steps. */
    double exchange;   /* The collective itself takes this share of `step_us`. */
    int save_every;    /* Steps, after which rank 0 is busy for long; or 0. */
    bool is_sampled;   /* As on a GPU, a step's share of waiting also stands for the next 1 or 2. */
    bool is_uncoupled;
};

struct training {
    struct habits habits;
    GRand *random;
    struct own_times *times;
    int64_t steps;
    double slowness[RANKS_MAX], batch[RANKS_MAX], wait_share[RANKS_MAX], timed_us[RANKS_MAX];
    int left_out[RANKS_MAX];
};

static void training_clear(struct training *training) {
    g_rand_free(training->random);
    g_free(training->times);
}
typedef struct training Training;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Training, training_clear)

static struct training training_new(guint32 seed, double unevenness) {
    GRand *random = g_rand_new_with_seed(seed);
    struct habits habits = {seed % 50 == 0 ? RANKS_MAX : g_rand_int_range(random, 2, 9)};
    habits.step_us = 10000 << g_rand_int_range(random, 0, 8);
    habits.unevenness = g_rand_double_range(random, 0, unevenness);
    habits.run = 1;
    habits.exchange = g_rand_double_range(random, 0, 0.5);
    habits.save_every = g_rand_boolean(random) ? g_rand_int_range(random, 8, 50) : 0;
    return (struct training){habits, random, own_times_new(habits.ranks)};
}

static void take_step(struct training *training) {
    const struct habits *habits = &training->habits;
    double own_us[RANKS_MAX], longest_us = 0;
    training->steps++;
    for (int rank = 0; rank < habits->ranks; rank++) {
        if ((training->steps + rank) % habits->run == 0)
            training->batch[rank] =
                habits->unevenness * g_rand_double_range(training->random, -1, 1);
        own_us[rank] =
            habits->step_us * (1 + training->batch[rank]) * (1 + training->slowness[rank]);
        if (g_rand_int_range(training->random, 0, 100) == 0) /* As for a collection of garbage. */
            own_us[rank] *= 3;
        if (rank == 0 && habits->save_every && training->steps % habits->save_every == 0)
            own_us[rank] += 200 * habits->step_us;
        longest_us = MAX(longest_us, own_us[rank]);
    }
    for (int rank = 0; rank < habits->ranks; rank++) {
        double took_us =
            habits->is_uncoupled ? own_us[rank] : longest_us + habits->exchange * habits->step_us;
        if (training->left_out[rank]-- == 0) {
            if (!habits->is_sampled || took_us < 2 * training->timed_us[rank])
                training->wait_share[rank] = 1 - own_us[rank] / took_us;
            training->timed_us[rank] = took_us;
            training->left_out[rank] =
                habits->is_sampled ? g_rand_int_range(training->random, 1, 3) : 0;
        }
        own_times_add(training->times, rank,
                      &(struct step_sample){training->steps, 1, (int64_t)took_us,
                                            (int64_t)(took_us * training->wait_share[rank])});
    }
}

static bool is_slow(const struct training *training, int rank) {
    return own_times_standing(training->times, rank)->is_slow;
}

/* Fails if a rank that is well is held to be slow. Returns whether `rank` came to be. */
static bool train(struct training *training, int steps, int rank) {
    for (int step = 0; step < steps; step++) {
        take_step(training);
        for (int other = 0; other < training->habits.ranks; other++)
            if (is_slow(training, other) && !training->slowness[other])
                fail_msg("rank %d of %d is slow at step %d, with unevenness %.2f in runs of %d",
                         other, training->habits.ranks, (int)training->steps,
                         training->habits.unevenness, training->habits.run);
        if (rank >= 0 && is_slow(training, rank))
            return true;
    }
    return false;
}

static void test_uneven_batches_and_saves_make_no_straggler(void **state) {
    for (guint32 seed = 1; seed <= 200; seed++) {
        g_auto(Training) training = training_new(seed, 0.9);
        training.habits.run = seed % 2 ? 1 : g_rand_int_range(training.random, 2, 9);
        train(&training, training.habits.ranks == RANKS_MAX ? 400 : 1500, -1);
    }
}

static void test_a_rank_that_is_a_fifth_slower_is_found_in_90_steps_and_cleared(void **state) {
    for (guint32 seed = 1; seed <= 300; seed++) {
        g_auto(Training) training = training_new(seed, 0.1);
        int rank = g_rand_int_range(training.random, 0, training.habits.ranks);
        train(&training, g_rand_int_range(training.random, 0, 200), -1);
        training.slowness[rank] = 0.2;
        if (!train(&training, 90, rank))
            fail_msg("with seed %u, the slow rank is not found", seed);
        double cost = own_times_standing(training.times, rank)->cost;
        double true_cost = 0.2 / (1.2 + training.habits.exchange);
        if (training.habits.ranks < RANKS_MAX) /* Of so many, some rank is late in every step. */
            assert_float_equal(cost, true_cost, true_cost / 2);
        training.slowness[rank] = 1e-9;
        train(&training, 200, -1);
        assert_false(is_slow(&training, rank));
    }
}

static void test_among_very_uneven_batches_it_takes_longer(void **state) {
    for (guint32 seed = 1; seed < 50; seed++) {
        g_auto(Training) training = training_new(seed, 1);
        training.habits.unevenness = 0.5;
        training.slowness[1] = 0.2;
        assert_true(train(&training, 2000, 1));
    }
}

static void test_it_is_enough_to_time_two_steps_in_five(void **state) {
    for (guint32 seed = 1; seed < 200; seed++) {
        g_auto(Training) training = training_new(seed, seed % 2 ? 0.9 : 0.1);
        training.habits.is_sampled = true;
        train(&training, training.habits.ranks == RANKS_MAX ? 400 : 1500, -1);
        training.slowness[1] = 0.2;
        assert_true(seed % 2 || train(&training, 400, 1));
    }
}

static void test_half_of_the_ranks_may_be_slow(void **state) {
    for (guint32 seed = 1; seed < 50; seed++) {
        g_auto(Training) training = training_new(seed, 0.05);
        for (int rank = 0; rank < training.habits.ranks / 2; rank++)
            training.slowness[rank] = 0.2 * seed;
        train(&training, 100, -1);
        for (int rank = 0; rank < training.habits.ranks / 2; rank++)
            assert_true(is_slow(&training, rank));
    }
}

static void test_a_rank_that_nobody_waits_for_is_no_straggler(void **state) {
    g_auto(Training) training = training_new(50, 0.05);
    training.habits.is_uncoupled = true;
    training.slowness[1] = 1;
    assert_false(train(&training, 200, 1));
}

/* As in a large pool, with a report lost on the way. */
static void test_samples_may_be_merged_late_or_missing(void **state) {
    g_autofree struct own_times *times = own_times_new(2);
    int blocks = 0;
    for (int64_t last = 3; last <= 90; last += 3)
        blocks += own_times_add(times, 0, &(struct step_sample){last, 3, 360000, 60000});
    for (int64_t last = 10; last <= 90; last += 10)
        if (last != 40)
            blocks += own_times_add(times, 1, &(struct step_sample){last, 10, 1200000, 0});
    assert_int_equal(blocks, 9);
    assert_false(own_times_standing(times, 0)->is_slow);
    assert_true(own_times_standing(times, 1)->is_slow);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_uneven_batches_and_saves_make_no_straggler),
        cmocka_unit_test(test_a_rank_that_is_a_fifth_slower_is_found_in_90_steps_and_cleared),
        cmocka_unit_test(test_among_very_uneven_batches_it_takes_longer),
        cmocka_unit_test(test_it_is_enough_to_time_two_steps_in_five),
        cmocka_unit_test(test_half_of_the_ranks_may_be_slow),
        cmocka_unit_test(test_a_rank_that_nobody_waits_for_is_no_straggler),
        cmocka_unit_test(test_samples_may_be_merged_late_or_missing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
