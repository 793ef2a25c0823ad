/* A real coordinator and agents without processes on one loop, with a disk that the test controls.
 */
#include <errno.h>
#include <signal.h>
#include <sqlite3.h>

#include "bench/scale_agent.h"
#include "coordinator/api/operations.h"
#include "coordinator/api/status.h"
#include "coordinator/coordinator.h"
#include "coordinator/logs/job_records.h"
#include "coordinator/rounds.h"
#include "os/clock.h"
#include "os/files.h"
#include "tests/unit/unit.h"

#define JOB 1
#define OTHER_JOB 2
#define PATIENCE_MS MINUTE_MS

static struct {
    GMutex lock;
    GCond changed;
    bool is_stalled, is_full;
    int waiting;
} disk;

static int on_commit(void *unused) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&disk.lock);
    g_atomic_int_inc(&disk.waiting);
    while (disk.is_stalled)
        g_cond_wait(&disk.changed, &disk.lock);
    g_atomic_int_add(&disk.waiting, -1);
    return disk.is_full;
}

static int watch_commits(sqlite3 *db, char **error, const struct sqlite3_api_routines *api) {
    sqlite3_commit_hook(db, on_commit, NULL);
    return SQLITE_OK;
}

static void set_disk(bool is_stalled, bool is_full) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&disk.lock);
    disk.is_stalled = is_stalled;
    disk.is_full = is_full;
    g_cond_broadcast(&disk.changed);
}

/* Two agents, each with one job that is running. */
struct scene {
    struct coordinator_options options;
    struct coordinator *coordinator;
    const struct pool *pool;
    struct crowd crowd;
    struct light_agent *agent, *other_agent;
    const struct job *job, *other_job;
    struct event *tick; /* So that the loop looks at the disk's thread too. */
};

#define RUN_UNTIL(scene, condition)                                                                \
    for (int64_t end_ms = clock_now_ms() + PATIENCE_MS; !(condition);                              \
         timer_after((scene)->tick, 5), event_base_loop((scene)->crowd.base, EVLOOP_ONCE))         \
    assert_true(clock_now_ms() < end_ms)

static void on_tick(evutil_socket_t fd, short what, void *self) {
}

static void begin_submit(struct scene *scene, struct operation *operation, uint64_t key) {
    Wire__JobSpec spec = WIRE__JOB_SPEC__INIT;
    spec.argv = (char *[]){"train"};
    spec.n_argv = 1;
    spec.min = spec.max = spec.multiple_of = spec.cpus_per_rank = 1;
    spec.whole_hosts = true;
    spec.reset_limit = spec.max_failures = 10;
    spec.cooldown_min = spec.cooldown_max = spec.grace = spec.elastic_timeout = HOUR_MS;
    spec.notice_signal = SIGTERM;
    operation_begin(operation, scene->pool, &pool_identity);
    operation_submit(operation, key, &spec, "");
    assert_int_equal(operation->result, 0);
}

static const struct job *run_job(struct scene *scene, uint64_t key) {
    struct operation operation;
    begin_submit(scene, &operation, key);
    RUN_UNTIL(scene, operation_is_over(&operation));
    const struct job *job = core_find_job(scene->pool->core, key);
    RUN_UNTIL(scene, job->has_run);
    return job;
}

static void begin_cancel(struct scene *scene, struct operation *operation, uint64_t key) {
    operation_begin(operation, scene->pool, &pool_identity);
    assert_true(operation_find_job(operation, key, NULL));
    operation_cancel(operation, false);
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
    scene->pool = coordinator_pool(scene->coordinator);
    scene->tick = evtimer_new(base, on_tick, NULL);
    scene->crowd = (struct crowd){base, {1, {scene->options.listen}}, token};
    scene->agent = light_agent_new(&scene->crowd, 0);
    scene->job = run_job(scene, JOB);
    scene->other_agent = light_agent_new(&scene->crowd, 1);
    scene->other_job = run_job(scene, OTHER_JOB);
    return 0;
}

static int tear_down(void **state) {
    struct scene *scene = *state;
    set_disk(false, false);
    light_agent_free(scene->agent);
    light_agent_free(scene->other_agent);
    message_free(scene->crowd.spec);
    coordinator_free(scene->coordinator);
    event_free(scene->tick);
    event_base_free(scene->crowd.base);
    remove_tree(scene->options.state_dir);
    g_free((char *)scene->options.state_dir);
    g_free(scene);
    return 0;
}

static void test_a_stop_is_awaited_but_the_order_to_close_the_store_is_not(void **state) {
    struct scene *scene = *state;
    struct operation cancel;
    assert_int_equal(scene->pool->rounds->reports_due, 0);

    begin_cancel(scene, &cancel, JOB);
    struct event *round = scene->pool->rounds->round;
    event_get_callback(round)(-1, EV_TIMEOUT, event_get_callback_arg(round));
    assert_int_equal(scene->pool->rounds->reports_due, 1);

    RUN_UNTIL(scene, scene->job->phase == PHASE_DONE);
    assert_int_equal(scene->pool->rounds->reports_due, 0);
}

static size_t generations_shown(const struct scene *scene) {
    g_autofree char *text = status_describe(scene->pool, scene->job, &pool_identity, NULL);
    json_auto_t *status = json_loads(text, 0, NULL);
    return json_array_size(
        json_object_get(json_array_get(json_object_get(status, "jobs"), 0), "generations"));
}

static void reset_until_the_disk_stalls(struct scene *scene) {
    set_disk(true, false);
    light_agent_fail(scene->agent);
    RUN_UNTIL(scene, scene->job->generation.number == 1 && g_atomic_int_get(&disk.waiting));
}

static void test_a_stalled_disk_holds_back_only_what_depends_on_it(void **state) {
    struct scene *scene = *state;
    struct operation cancel, submit, look;
    reset_until_the_disk_stalls(scene);
    begin_submit(scene, &submit, 3);
    begin_cancel(scene, &cancel, OTHER_JOB);
    operation_begin(&look, scene->pool, &pool_identity);
    struct light_agent *newcomer = light_agent_new(&scene->crowd, 2);

    RUN_UNTIL(scene, operation_is_over(&look) && newcomer->is_welcomed &&
                         scene->other_job->phase == PHASE_RELEASING);
    light_agent_free(newcomer);
    RUN_UNTIL(scene, core_find_host(scene->pool->core, "host2")->link == LINK_LOST);
    assert_int_equal(generations_shown(scene), 2);
    assert_int_equal(scene->agent->report.generation, 0);
    assert_int_equal(scene->other_agent->report.job, OTHER_JOB);
    assert_false(operation_is_over(&cancel) || operation_is_over(&submit));
    assert_null(core_find_job(scene->pool->core, 3));

    set_disk(false, false);
    RUN_UNTIL(scene, scene->agent->report.generation == 1 && operation_is_over(&cancel) &&
                         operation_is_over(&submit) && scene->other_agent->report.job == 3);
    assert_int_equal(cancel.result | submit.result, 0);
    assert_int_equal(generations_shown(scene), 2);
}

static void test_an_end_is_announced_only_once_it_is_on_the_disk(void **state) {
    struct scene *scene = *state;
    struct operation submit, cancel;
    begin_submit(scene, &submit, 3);
    RUN_UNTIL(scene, operation_is_over(&submit));
    const struct job_record *queued = job_records_find(scene->pool->records, 3);
    const struct stream *log = queued->streams[WIRE__FOLLOW__STREAM__LOG];

    set_disk(true, false);
    begin_cancel(scene, &cancel, 3);
    RUN_UNTIL(scene, queued->job->phase == PHASE_DONE && g_atomic_int_get(&disk.waiting));
    assert_false(log->has_ended);

    set_disk(false, false);
    RUN_UNTIL(scene, log->has_ended);
}

static void test_a_failed_commit_lets_jobs_go_on_and_takes_no_new_one(void **state) {
    struct scene *scene = *state;
    struct operation submit, cancel;
    reset_until_the_disk_stalls(scene);
    begin_submit(scene, &submit, 3);
    begin_cancel(scene, &cancel, OTHER_JOB);

    set_disk(false, true);
    RUN_UNTIL(scene, scene->agent->report.generation == 1 && operation_is_over(&cancel) &&
                         scene->other_job->phase == PHASE_DONE && !scene->pool->core->pending->len);
    assert_int_equal(cancel.result, -EIO);
    assert_contains(cancel.err.message, "it is done, but a restart now would undo it");
    assert_null(core_find_job(scene->pool->core, 3));
    assert_int_equal(generations_shown(scene), 2);

    set_disk(false, false);
    RUN_UNTIL(scene, !scene->pool->core->commit_failure);
    assert_null(job_records_find(scene->pool->records, 3));
    assert_int_equal(generations_shown(scene), 2);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_a_stop_is_awaited_but_the_order_to_close_the_store_is_not),
        TEST(test_a_stalled_disk_holds_back_only_what_depends_on_it),
        TEST(test_an_end_is_announced_only_once_it_is_on_the_disk),
        TEST(test_a_failed_commit_lets_jobs_go_on_and_takes_no_new_one),
    };
    log_set_style(LOG_SILENT);
    sqlite3_auto_extension((void (*)(void))watch_commits);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
