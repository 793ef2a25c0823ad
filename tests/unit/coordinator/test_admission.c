/* Who is let in, which link an order goes to, and what waits for the journal. */
#include "coordinator/core/core.h"
#include "tests/unit/unit.h"

#define JOB 1

static const struct job_policy one_host = {
    .min = 1,
    .max = 1,
    .multiple_of = 1,
    .whole_hosts = true,
    .cpus_per_rank = 1,
    .reset_limit = UNLIMITED,
    .elastic_timeout_ms = NEVER,
    .cooldown_min_ms = 1,
    .cooldown_max_ms = 1,
};

struct agent {
    struct host_hello hello;
    struct dedicated_hello dedicated;
    struct connection *connection;
    GString *heard; /* A word for each order. */
    uint32_t serial, challenge;
};

struct scene {
    struct core *core;
    struct agent agents[4];
    size_t count;
    GBytes *spec;
};

static void hear(struct agent *agent, const struct action *action) {
    static const char *const words[ACTION_JOB_EXPIRED + 1] = {
        [ACTION_WELCOME] = "welcome", [ACTION_REFUSE] = "refuse",   [ACTION_ASK_HEARTBEAT] = "ask",
        [ACTION_PREPARE] = "prepare", [ACTION_START] = "start",     [ACTION_STOP] = "stop",
        [ACTION_RELEASE] = "release", [ACTION_DISCONNECT] = "hang", [ACTION_JOB_DONE] = "end",
    };
    if (words[action->kind])
        g_string_append_printf(agent->heard, "%s%s", agent->heard->len ? " " : "",
                               words[action->kind]);
    if (action->kind == ACTION_PREPARE)
        agent->serial = action->serial;
    if (action->kind == ACTION_ASK_HEARTBEAT)
        agent->challenge = action->serial;
}

static void decide(struct scene *scene) {
    core_advance(scene->core);
    GQueue due = core_take_actions(scene->core);
    for (struct action *action; (action = actions_pop(&due)); action_free(action))
        if (action->is_for_agent && action->connection->context)
            hear(action->connection->context, action);
}

static void commit(struct scene *scene, const char *failure) {
    decide(scene);
    assert_int_equal(core_commit_need(scene->core), COMMIT_NOW);
    core_begin_commit(scene->core);
    core_end_commit(scene->core, failure);
}

/* Since it was last asked. */
#define assert_hears(scene, agent, words)                                                          \
    do {                                                                                           \
        decide(scene);                                                                             \
        assert_string_equal((agent)->heard->str, words);                                           \
        g_string_truncate((agent)->heard, 0);                                                      \
    } while (0)

static struct agent *dial(struct scene *scene, const char *name, uint64_t incarnation,
                          const char *rendezvous) {
    static char *const no_labels[] = {NULL};
    static const uint64_t history[] = {1, 2, 3};
    struct agent *agent = &scene->agents[scene->count++];
    *agent = (struct agent){
        {name, incarnation, "::1", "::1", "::1", .cpus = 1, .labels = no_labels,
         .dedicated = rendezvous ? &agent->dedicated : NULL},
        {one_host, scene->spec, .unused_key = scene->count, .role = "default"},
        .heard = g_string_new(NULL),
    };
    agent->hello.incarnations = history;
    agent->hello.incarnation_count = G_N_ELEMENTS(history);
    agent->dedicated.policy.rendezvous = (char *)rendezvous;
    agent->connection = core_connect(scene->core, &agent->hello, agent);
    return agent;
}

static void hang_up(struct scene *scene, struct agent *agent) {
    if (agent->connection)
        core_disconnect(scene->core, g_steal_pointer(&agent->connection));
}

static int set_up(void **state) {
    struct scene *scene = *state = g_new0(struct scene, 1);
    scene->core = core_new(&(struct core_settings){HOUR_MS, HOUR_MS}, SECOND_MS);
    scene->spec = g_bytes_new(NULL, 0);
    return 0;
}

static int tear_down(void **state) {
    struct scene *scene = *state;
    for (size_t i = scene->count; i-- > 0;) {
        hang_up(scene, &scene->agents[i]);
        g_string_free(scene->agents[i].heard, TRUE);
    }
    core_free(scene->core);
    g_bytes_unref(scene->spec);
    g_free(scene);
    return 0;
}

static void test_a_name_goes_to_a_newcomer_only_if_the_incumbent_is_gone(void **state) {
    struct scene *scene = *state;
    struct agent *incumbent = dial(scene, "a", 1, NULL), *second = dial(scene, "A", 2, NULL);
    assert_hears(scene, incumbent, "welcome ask");
    assert_hears(scene, second, "");
    core_heartbeat(scene->core, incumbent->connection, incumbent->challenge);
    assert_hears(scene, second, "refuse");

    /* These heartbeats were held up in the network. */
    uint32_t earlier = incumbent->challenge;
    struct agent *third = dial(scene, "a", 3, NULL);
    for (int i = 0; i < 3; i++) {
        core_heartbeat(scene->core, incumbent->connection, earlier);
        core_set_time(scene->core, scene->core->now_ms + SECOND_MS);
        assert_hears(scene, third, "");
    }
    hang_up(scene, incumbent);
    assert_hears(scene, third, "welcome");
}

/* Leaves its start waiting for the journal. */
static struct agent *place_job(struct scene *scene) {
    struct muster_error err;
    struct agent *agent = dial(scene, "a", 1, NULL);
    core_submit(scene->core, JOB, &one_host, scene->spec, &err);
    assert_hears(scene, agent, "welcome");
    commit(scene, NULL);
    assert_hears(scene, agent, "prepare");
    struct job_report ready = {JOB, agent->serial, .ready = 1, .generation = -1};
    core_job_report(scene->core, agent->connection->host, &ready);
    assert_hears(scene, agent, "");
    return agent;
}

static void test_a_start_waits_for_one_commit_and_its_stop_stays_behind_it(void **state) {
    struct scene *scene = *state;
    struct agent *agent = place_job(scene);
    assert_int_equal(core_commit_need(scene->core), COMMIT_NOW);
    core_begin_commit(scene->core);
    core_cancel(scene->core, core_find_job(scene->core, JOB), false);
    assert_hears(scene, agent, "");

    core_end_commit(scene->core, NULL);
    assert_hears(scene, agent, "start stop");
}

static void test_a_start_that_waits_never_reaches_a_later_link(void **state) {
    struct scene *scene = *state;
    struct agent *first = place_job(scene);
    hang_up(scene, first);
    struct agent *restarted = dial(scene, "a", 2, NULL);
    commit(scene, NULL);

    assert_hears(scene, restarted, "welcome prepare");
    assert_hears(scene, first, "");
}

static void test_the_wait_for_last_output_begins_when_the_release_is_sent(void **state) {
    struct scene *scene = *state;
    struct agent *agent = place_job(scene);
    struct job *job = core_find_job(scene->core, JOB);
    commit(scene, NULL);
    core_cancel(scene->core, job, false);
    core_job_report(scene->core, agent->connection->host, &(struct job_report){JOB, agent->serial});
    decide(scene);
    assert_int_equal(job->phase, PHASE_RELEASING);

    core_set_time(scene->core, MINUTE_MS);
    commit(scene, NULL);
    decide(scene);
    assert_true(g_str_has_suffix(agent->heard->str, "release"));
    assert_int_equal(job->phase, PHASE_RELEASING);
}

static void test_dedicated_agents_share_one_job_once_the_journal_has_it(void **state) {
    struct scene *scene = *state;
    struct agent *first = dial(scene, "a", 1, "id"), *second = dial(scene, "b", 2, "id");
    assert_hears(scene, first, "");
    commit(scene, NULL);

    assert_hears(scene, first, "welcome prepare");
    assert_true(g_str_has_prefix(second->heard->str, "welcome"));
    assert_int_equal(scene->core->active->len, 1);
}

static void test_a_job_that_lacks_hosts_does_not_hold_up_a_dedicated_one(void **state) {
    struct scene *scene = *state;
    struct muster_error err;
    core_submit(scene->core, 99, &one_host, scene->spec, &err);
    struct agent *agent = dial(scene, "a", 1, "id");
    commit(scene, NULL);

    assert_hears(scene, agent, "welcome prepare");
}

static void test_dedicated_agents_are_refused_if_their_job_cannot_be_written(void **state) {
    struct scene *scene = *state;
    struct agent *first = dial(scene, "a", 1, "id"), *second = dial(scene, "b", 2, "id");
    commit(scene, "full");

    assert_hears(scene, first, "refuse");
    assert_hears(scene, second, "refuse");
    assert_int_equal(g_hash_table_size(scene->core->jobs), 0);
}

static void test_a_dedicated_job_that_nobody_waited_for_is_not_left_open(void **state) {
    struct scene *scene = *state;
    hang_up(scene, dial(scene, "a", 1, "id"));
    commit(scene, NULL);

    assert_int_equal(core_find_job(scene->core, 1)->outcome, OUTCOME_CANCELLED);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_a_name_goes_to_a_newcomer_only_if_the_incumbent_is_gone),
        TEST(test_a_start_waits_for_one_commit_and_its_stop_stays_behind_it),
        TEST(test_a_start_that_waits_never_reaches_a_later_link),
        TEST(test_the_wait_for_last_output_begins_when_the_release_is_sent),
        TEST(test_dedicated_agents_share_one_job_once_the_journal_has_it),
        TEST(test_a_job_that_lacks_hosts_does_not_hold_up_a_dedicated_one),
        TEST(test_dedicated_agents_are_refused_if_their_job_cannot_be_written),
        TEST(test_a_dedicated_job_that_nobody_waited_for_is_not_left_open),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
