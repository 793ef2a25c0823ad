/* Deadlines of the agent's core that are too long, or too rarely met, for real processes to show.
 */
#include <signal.h>

#include "common/duration.h"
#include "tests/unit/unit.h"
#include "worker/core/code.h"
#include "worker/core/job/decide.h"
#include "worker/core/job/events.h"
#include "worker/core/job/membership.h"
#include "worker/core/job/writes.h"

/* An in-place job with one slot, on one GPU. */
struct scene {
    struct local_job *job;
    int64_t now_ms;
};

static char *const gpus[] = {"x", NULL};

/* Lets time pass until that action comes. Processes start at once, and never end. */
static struct process *await(struct scene *scene, enum agent_action_kind kind) {
    for (;;) {
        struct agent_action action = local_job_next(scene->job, scene->now_ms);
        if (action.kind == AGENT_SPAWN)
            process_held(action.process, 1);
        else if (action.kind == AGENT_BEGIN)
            process_running(action.process);
        else if (action.kind == AGENT_LOOK_FOR_WRITES)
            writes_looked(scene->job, scene->now_ms);
        else if (action.kind == AGENT_FORGET_PROCESS)
            process_free(action.process);
        else if (action.kind == AGENT_WAIT)
            scene->now_ms = action.at_ms;
        if (action.kind == kind)
            return action.process;
        assert_true(scene->now_ms < NEVER);
    }
}

static int set_up(void **state) {
    struct scene *scene = *state = g_new0(struct scene, 1);
    scene->job =
        local_job_new(&(struct job_settings){0}, g_hash_table_new(g_str_hash, g_str_equal));
    local_job_prepare(scene->job, &(struct prepare_order){1, 1, gpus, true, true});
    return 0;
}

static int tear_down(void **state) {
    struct scene *scene = *state;
    GHashTable *taken_gpus = scene->job->taken_gpus;
    local_job_free(scene->job);
    g_hash_table_unref(taken_gpus);
    g_free(scene);
    return 0;
}

static void test_by_default_each_newcomer_has_twice_as_long_to_join(void **state) {
    struct scene *scene = *state;
    for (int minutes = 10; minutes <= 40; minutes *= 2) {
        struct process *newcomer = await(scene, AGENT_BEGIN);
        int64_t begun_ms = scene->now_ms;
        assert_ptr_equal(await(scene, AGENT_KILL), newcomer);
        assert_int_equal(scene->now_ms - begun_ms, minutes * MINUTE_MS);
        process_gone(newcomer);
    }
}

static void test_the_host_is_stuck_for_as_long_as_a_released_process_stays(void **state) {
    struct scene *scene = *state;
    struct process *newcomer = await(scene, AGENT_BEGIN);
    local_job_release(scene->job);
    await(scene, AGENT_REPORT_HOST);
    assert_true(scene->job->is_stuck);
    assert_int_equal(scene->now_ms, 10 * SECOND_MS);

    process_gone(newcomer);
    await(scene, AGENT_REPORT_HOST);
    assert_false(scene->job->is_stuck);
}

static void test_one_that_ignores_its_notice_is_killed_though_the_store_failed(void **state) {
    struct scene *scene = *state;
    struct local_job *job = scene->job;
    struct process *survivor = await(scene, AGENT_BEGIN);
    process_joined(survivor);
    local_job_start(job, 0, &(struct start_order){0, 1, gpus, .serves_store = true});
    local_job_stop(job, 0, &(struct stop_order){0, SIGTERM, SECOND_MS, .keeps_store = true});
    await(scene, AGENT_OPEN_STORE);
    assert_true(survivor->is_told);
    local_job_spawn_failed(job, NULL, "cannot open the store", 0);

    assert_ptr_equal(await(scene, AGENT_KILL), survivor);
    assert_int_equal(scene->now_ms, SECOND_MS);
}

static void test_a_join_that_overtakes_the_news_of_its_exec_is_reported(void **state) {
    struct scene *scene = *state;
    struct process *newcomer = await(scene, AGENT_SPAWN);
    while (local_job_next(scene->job, 0).kind != AGENT_WAIT)
        continue;
    assert_true(newcomer->has_begun);
    process_joined(newcomer);
    await(scene, AGENT_REPORT_JOB);
    assert_int_equal(local_job_count_warm(scene->job), 0);

    process_running(newcomer);
    assert_int_equal(local_job_next(scene->job, 0).kind, AGENT_REPORT_JOB);
    assert_int_equal(local_job_count_warm(scene->job), 1);
}

static void test_processes_run_only_while_the_code_is_there(void **state) {
    struct scene *scene = *state;
    struct local_job *job = scene->job;
    job->code = CODE_MISSING;
    await(scene, AGENT_FETCH_CODE);
    assert_false(local_job_start(job, 0, &(struct start_order){0, 1, gpus}));
    code_fetched(job, "the disk is full", 0);
    await(scene, AGENT_WAIT);
    assert_string_equal(job->spawn_error, "the disk is full");
    assert_int_equal(job->processes->len + job->ready, 0);

    scene->now_ms = 0;
    local_job_prepare(job, &(struct prepare_order){2, 0, gpus});
    await(scene, AGENT_WAIT);
    assert_int_equal(job->code, CODE_FAILED);

    scene->now_ms = 0;
    local_job_prepare(job, &(struct prepare_order){3, 1, gpus, true, true});
    await(scene, AGENT_FETCH_CODE);
    code_fetched(job, NULL, 0);
    struct process *newcomer = await(scene, AGENT_BEGIN);
    local_job_release(job);
    await(scene, AGENT_REPORT_HOST);
    assert_int_equal(job->code, CODE_READY);
    process_gone(newcomer);
    await(scene, AGENT_PUT_AWAY_CODE);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_processes_run_only_while_the_code_is_there),
        TEST(test_a_join_that_overtakes_the_news_of_its_exec_is_reported),
        TEST(test_by_default_each_newcomer_has_twice_as_long_to_join),
        TEST(test_the_host_is_stuck_for_as_long_as_a_released_process_stays),
        TEST(test_one_that_ignores_its_notice_is_killed_though_the_store_failed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
