/* The count of answers that are due, on which the rest between rounds depends. */
#include <signal.h>

#include "bench/scale_agent.h"
#include "coordinator/internal.h"
#include "os/files.h"
#include "tests/unit/unit.h"

#define JOB 1
#define PATIENCE_MS MINUTE_MS

/* A coordinator and one agent on one loop, with a job that is running. */
struct scene {
    struct coordinator_options options;
    struct coordinator *coordinator;
    struct crowd crowd;
    struct light_agent *agent;
    struct job *job;
};

#define RUN_UNTIL(scene, condition)                                                                \
    for (int64_t end_ms = clock_now_ms() + PATIENCE_MS; !(condition);                              \
         event_base_loop((scene)->crowd.base, EVLOOP_ONCE))                                        \
    assert_true(clock_now_ms() < end_ms)

static struct job *submit(struct coordinator *coordinator) {
    Wire__JobSpec spec = WIRE__JOB_SPEC__INIT;
    spec.argv = (char *[]){"train"};
    spec.n_argv = 1;
    spec.min = spec.max = spec.multiple_of = spec.cpus_per_rank = 1;
    spec.cooldown_min = spec.cooldown_max = spec.grace = spec.elastic_timeout = HOUR_MS;
    spec.notice_signal = SIGTERM;
    struct muster_error err;
    struct record *record = record_new(coordinator, JOB, &spec, &err);
    assert_non_null(record);
    return record->job;
}

static int set_up(void **state) {
    static char token[] = "a token";
    struct scene *scene = *state = g_new0(struct scene, 1);
    scene->options = (struct coordinator_options){
        .listen = {.host = "127.0.0.1"},
        .token = token,
        .state_dir = g_dir_make_tmp(NULL, NULL),
        .host_timeout_ms = PATIENCE_MS,
        .lease_ms = HOUR_MS,
    };
    struct event_base *base = event_base_new();
    struct muster_error err;
    assert_int_equal(coordinator_new(base, &scene->options, &scene->coordinator, &err), 0);
    scene->crowd = (struct crowd){base, scene->options.listen, token};
    scene->agent = light_agent_new(&scene->crowd, 0);
    scene->job = submit(scene->coordinator);
    RUN_UNTIL(scene, scene->job->has_run);
    return 0;
}

static int tear_down(void **state) {
    struct scene *scene = *state;
    light_agent_free(scene->agent);
    message_free(scene->crowd.spec);
    coordinator_free(scene->coordinator);
    event_base_free(scene->crowd.base);
    remove_tree(scene->options.state_dir);
    g_free((char *)scene->options.state_dir);
    g_free(scene);
    return 0;
}

static void test_a_stop_is_awaited_but_the_order_to_close_the_store_is_not(void **state) {
    struct scene *scene = *state;
    assert_int_equal(scene->coordinator->reports_due, 0);

    core_cancel(coordinator_core(scene->coordinator), scene->job, false);
    coordinator_decide(scene->coordinator);
    assert_int_equal(scene->coordinator->reports_due, 1);

    RUN_UNTIL(scene, scene->job->phase == PHASE_DONE);
    assert_int_equal(scene->coordinator->reports_due, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(
            test_a_stop_is_awaited_but_the_order_to_close_the_store_is_not, set_up, tear_down),
    };
    log_set_style(LOG_SILENT);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
