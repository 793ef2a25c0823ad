/* Deadlines of the agent's core that are too long, or too rarely met, for real processes to show.
 */
#include <signal.h>

#include "common/duration.h"
#include "common/each.h"
#include "tests/unit/unit.h"
#include "worker/core/tenancy.h"

/* An in-place job with one slot, on one GPU. */
struct scene {
    struct tenancy tenancy;
    int64_t now_ms;
};

static char *const gpus[] = {"x", NULL};

/* Lets time pass until that effect comes. Processes start at once, and never end. */
static struct resident *await(struct scene *scene, enum effect_kind kind) {
    for (;;) {
        struct effect effect = tenancy_next(&scene->tenancy, scene->now_ms);
        if (effect.kind == EFFECT_SPAWN)
            tenancy_held(&scene->tenancy, effect.resident, 1);
        else if (effect.kind == EFFECT_BEGIN)
            tenancy_running(&scene->tenancy, effect.resident);
        else if (effect.kind == EFFECT_FORGET)
            resident_free(&scene->tenancy, effect.resident);
        else if (effect.kind == EFFECT_NONE)
            scene->now_ms = effect.wake_ms;
        if (effect.kind == kind)
            return effect.resident;
        assert_true(scene->now_ms < NEVER);
    }
}

static int set_up(void **state) {
    struct scene *scene = *state = g_new0(struct scene, 1);
    tenancy_init(&scene->tenancy, g_hash_table_new(g_str_hash, g_str_equal));
    tenancy_prepare(&scene->tenancy, &(struct prepare_order){1, 1, gpus, true, true});
    return 0;
}

static int tear_down(void **state) {
    struct scene *scene = *state;
    FOR_EACH (struct resident, resident, scene->tenancy.residents)
        resident_free(&scene->tenancy, resident);
    g_hash_table_unref(scene->tenancy.taken_gpus);
    tenancy_clear(&scene->tenancy);
    g_free(scene);
    return 0;
}

static void test_by_default_each_newcomer_has_twice_as_long_to_join(void **state) {
    struct scene *scene = *state;
    for (int minutes = 10; minutes <= 40; minutes *= 2) {
        struct resident *newcomer = await(scene, EFFECT_BEGIN);
        int64_t begun_ms = scene->now_ms;
        assert_ptr_equal(await(scene, EFFECT_KILL), newcomer);
        assert_int_equal(scene->now_ms - begun_ms, minutes * MINUTE_MS);
        tenancy_gone(&scene->tenancy, newcomer);
    }
}

static void test_the_host_is_stuck_for_as_long_as_a_released_process_stays(void **state) {
    struct scene *scene = *state;
    struct resident *newcomer = await(scene, EFFECT_BEGIN);
    tenancy_release(&scene->tenancy);
    await(scene, EFFECT_REPORT_HOST);
    assert_true(scene->tenancy.is_stuck);
    assert_int_equal(scene->now_ms, 10 * SECOND_MS);

    tenancy_gone(&scene->tenancy, newcomer);
    await(scene, EFFECT_REPORT_HOST);
    assert_false(scene->tenancy.is_stuck);
}

static void test_one_that_ignores_its_notice_is_killed_though_the_store_failed(void **state) {
    struct scene *scene = *state;
    struct tenancy *tenancy = &scene->tenancy;
    struct resident *survivor = await(scene, EFFECT_BEGIN);
    tenancy_joined(tenancy, survivor);
    tenancy_start(tenancy, 0, &(struct start_order){0, 1, gpus, .serves_store = true});
    tenancy_stop(tenancy, 0, &(struct stop_order){0, SIGTERM, SECOND_MS, .keeps_store = true});
    await(scene, EFFECT_OPEN_STORE);
    assert_true(survivor->is_told);
    tenancy_spawn_failed(tenancy, NULL, "cannot open the store", 0);

    assert_ptr_equal(await(scene, EFFECT_KILL), survivor);
    assert_int_equal(scene->now_ms, SECOND_MS);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_by_default_each_newcomer_has_twice_as_long_to_join),
        TEST(test_the_host_is_stuck_for_as_long_as_a_released_process_stays),
        TEST(test_one_that_ignores_its_notice_is_killed_though_the_store_failed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
