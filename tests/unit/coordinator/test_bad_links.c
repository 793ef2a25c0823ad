/* Whom a test of links names, and what follows for the job. */
#include "common/text.h"
#include "coordinator/core/health/slow_hosts.h"
#include "tests/unit/coordinator/scene.h"

#define FAST 1e9
#define SLOW 5e6

static struct network {
    bool is_dropped[HOSTS][HOSTS]; /* From the caller to the listener. */
    bool is_dropped_once[HOSTS][HOSTS];
    double send_rates[HOSTS]; /* 0 stands for FAST. */
    bool has_closed_port[HOSTS], is_mute[HOSTS];
    int drops_left; /* Dials that fail, whoever makes them. */
    int orders, fetches;
    char named[8]; /* The hosts of bad_link events. */
} network;

static int index_of(const char *name) {
    return *name - 'a';
}

static void answer(struct scene *scene, const struct action *action) {
    if (action->kind == ACTION_EVENT && action->event == EVENT_BAD_LINK)
        g_strlcat(network.named, action->culprit.host, sizeof network.named);
    const struct link_order *order = &action->link_order;
    if (action->kind != ACTION_TEST_LINKS || order->step == LINK_STEP_END)
        return;
    const struct host *host = action->connection->host;
    const struct link_test *test = core_find_link_test(scene->core, order->id);
    network.orders++;
    if (!test || network.is_mute[index_of(host->name)])
        return;
    const struct link_member *member = link_test_member(test, host);
    struct dial_report dials[PEERS_DIALLED];
    struct link_report report = {order->step, order->id, 1, .dials = dials, member->dial_count};
    for (int i = 0; i < member->dial_count && order->step == LINK_STEP_DIAL; i++) {
        const char *peer = member->dials[i].peer->name;
        bool fails =
            network.is_dropped[index_of(host->name)][index_of(peer)] || network.drops_left-- > 0;
        bool *once = &network.is_dropped_once[index_of(host->name)][index_of(peer)];
        fails |= *once;
        *once = false;
        dials[i] = (struct dial_report){peer, fails ? "timed out" : NULL};
    }
    if (order->step == LINK_STEP_MEASURE) {
        int source = index_of(member->source->name);
        network.fetches++;
        report.bytes =
            (uint64_t)(network.send_rates[source] > 0 ? network.send_rates[source] : FAST);
        report.elapsed_us = 1000000;
        report.error = network.has_closed_port[source] ? "refused" : NULL;
    }
    core_link_report(scene->core, host, &report);
    scene->has_news = true;
}

static struct scene *begin(void **state, int hosts, int min, int max) {
    struct scene *scene = *state;
    network = (struct network){0};
    scene->on_action = answer;
    struct job_policy policy = defaults;
    policy.min = min;
    policy.max = max;
    submit(scene, hosts, &policy);
    FOR_EACH_HOST (host, scene->core) {
        g_free(host->address);
        host->address = g_strdup_printf("192.0.2.%d", index_of(host->name) + 1);
        host->transfer_port = 1;
    }
    FOR_EACH (struct node, node, scene->job->generation.nodes)
        text_replace(&node->address, node->allocation->host->address);
    return scene;
}

static void part(const char *callers, const char *listeners, bool both_ways) {
    for (const char *caller = callers; *caller; caller++)
        for (const char *listener = listeners; *listener; listener++) {
            network.is_dropped[index_of(caller)][index_of(listener)] = true;
            network.is_dropped[index_of(listener)][index_of(caller)] |= both_ways;
        }
}

static void fail_without_culprit(struct scene *scene) {
    for (int i = 0; i < HOSTS; i++)
        if (scene->agents[i].report.has_processes)
            end_rank(&scene->agents[i], (struct rank){.exit_code = 1, .lost_peer = true});
    decide(scene);
}

static void assert_runs_on(const struct scene *scene, const char *expected) {
    char hosts[HOSTS + 1] = "";
    for (int i = 0, count = 0; i < HOSTS; i++)
        if (scene->agents[i].report.has_processes)
            hosts[count++] = (char)('a' + i);
    assert_string_equal(hosts, expected);
}

static void the_fewest_hosts_that_explain_the_failed_dials_are_excluded(void **unused) {
    static const struct {
        int hosts, max;
        const char *callers, *listeners;
        bool both_ways;
        const char *named, *left;
    } rows[] = {
        {3, 3, "a", "bc", true, "a", "bc"},
        {3, 3, "ac", "b", false, "b", "ac"},
        {3, 3, "b", "ac", false, "b", "ac"},
        {5, 5, "ab", "cde", true, "ab", "cde"},
        {4, 4, "a", "c", true, "c", "abd"},
        {3, 2, "a", "bc", true, "a", "bc"}, /* The spare tells which end it is. */
        {2, 2, "a", "b", true, "b", "ab"},
        {4, 4, "ab", "cd", true, "c", "abcd"},
        {3, 3, "abc", "abc", true, "b", "abc"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        void *state;
        set_up(&state);
        struct scene *scene = begin(&state, rows[i].hosts, 1, rows[i].max);
        part(rows[i].callers, rows[i].listeners, rows[i].both_ways);
        fail_without_culprit(scene);
        assert_string_equal(network.named, rows[i].named);
        assert_runs_on(scene, rows[i].left);
        assert_int_equal(scene->job->failures, (int)strlen(rows[i].left) == rows[i].hosts);
        tear_down(&state);
    }
}

static void an_excluded_host_returns_only_once_it_passes(void **state) {
    struct scene *scene = begin(state, 3, 3, 3);
    part("c", "ab", true);
    fail_without_culprit(scene);
    pass(scene, 5 * MINUTE_MS);
    g_autofree char *why = explain_job(scene->core, scene->job);
    assert_contains(why, "c is excluded: it cannot be reached from a (timed out)");
    assert_string_equal(network.named, "c");

    network = (struct network){0};
    assert_in_range(time_to_next(scene), 1, 15 * SECOND_MS);
    assert_runs_on(scene, "abc");
}

static void a_dial_that_fails_once_names_nobody(void **state) {
    struct scene *scene = begin(state, 3, 1, 3);
    network.drops_left = 2;
    fail_without_culprit(scene);
    assert_string_equal(network.named, "");
    assert_runs_on(scene, "abc");
}

static void no_reset_waits_for_a_test_and_silence_names_nobody(void **state) {
    struct scene *scene = begin(state, 3, 1, 3);
    network.is_mute[C] = true;
    part("ab", "c", false);
    fail_without_culprit(scene);
    assert_true(network.orders > 0 && scene->job->generation.number == 1);
    pass(scene, MINUTE_MS);
    assert_string_equal(network.named, "");
    assert_int_equal(scene->job->generation.number, 1);
}

static void a_failure_with_a_culprit_starts_no_test(void **state) {
    struct scene *scene = begin(state, 3, 1, 3);
    crash(scene, B);
    pass(scene, 5 * MINUTE_MS);
    assert_int_equal(network.orders, 0);
}

static void a_stall_names_the_host_and_only_a_failure_excludes_it(void **state) {
    struct scene *scene = begin(state, 3, 1, 3);
    part("b", "ac", true);
    struct stall *stall = &scene->job->generation.stall;
    *stall = (struct stall){.found_ms = scene->core->now_ms, .is_announced = true};
    core_request_round(scene->core);
    pass(scene, MINUTE_MS);
    assert_string_equal(network.named, "b");
    assert_int_equal(scene->job->generation.number, 0);

    fail_without_culprit(scene);
    assert_runs_on(scene, "ac");
    assert_true(scene->job->generation.number == 1 && scene->job->failures == 0);
    assert_string_equal(scene->job->last_failure.host, "b");
}

static void a_slow_link_is_reported_after_the_restart_and_kept(void **state) {
    struct scene *scene = begin(state, 4, 1, 3);
    network.send_rates[B] = SLOW;
    fail_without_culprit(scene);
    assert_int_equal(network.fetches, 0);
    pass(scene, 5 * MINUTE_MS);
    assert_string_equal(network.named, "b");
    assert_runs_on(scene, "abc");
}

static void a_slow_link_is_swapped_for_a_spare_on_request_until_it_passes(void **state) {
    struct scene *scene = begin(state, 4, 3, 3);
    scene->job->policy.replaces_stragglers = true;
    network.send_rates[B] = SLOW;
    bad_links_suspect(scene->core, scene->job);
    pass(scene, 5 * MINUTE_MS);
    assert_runs_on(scene, "acd");
    const struct allocation *slow = allocation_find(scene->job, core_find_host(scene->core, "b"));
    assert_contains(slow->slowness, "it sends 5.0 MB/s, where 1000 MB/s is usual");

    network.send_rates[A] = network.send_rates[C] = network.send_rates[D] = 3 * SLOW;
    pass(scene, 2 * MINUTE_MS);
    assert_non_null(slow->slowness);

    network = (struct network){0};
    pass(scene, 2 * MINUTE_MS);
    assert_null(slow->slowness);
}

static void a_slow_host_stays_until_the_spare_slots_of_a_peer_are_ready(void **state) {
    struct scene *scene = begin(state, 2, 2, 2);
    scene->job->policy.replaces_stragglers = true;
    core_find_host(scene->core, "a")->cpus = 2;
    struct allocation *slow = allocation_find(scene->job, core_find_host(scene->core, "b"));
    slow_host_replace(scene->core, slow, "is slow");
    for (int round = 0; round < 3; round++) {
        core_reallocate(scene->core);
        core_advance(scene->core);
        assert_true(slow->is_replaced);
        assert_int_equal(scene->job->phase, PHASE_RUNNING);
    }
}

static void report_pace(struct scene *scene, double rate, double wait_share, double last_share) {
    FOR_EACH (struct node, node, scene->job->generation.nodes) {
        node->paces = node->paces ?: g_new(struct pace, 1);
        bool is_last = node->first_rank == world_size(scene) - 1;
        *node->paces = (struct pace){.steps = 1,
                                     .last_step_ms = scene->core->now_ms,
                                     .steps_per_second = rate,
                                     .wait_share = is_last ? last_share : wait_share};
    }
}

static void links_are_measured_once_when_all_ranks_wait_or_the_rate_halves(void **state) {
    static const struct {
        double rate, wait_share, last_share;
        bool measures;
    } rows[] = {{10, 0.1, 0.1, false}, {6, 0.9, 0.1, false}, {4, 0, 0, true},
                {4, 0, 0, false},      {4, 0.9, 0.9, true},  {4, 0.9, 0.9, false}};
    struct scene *scene = begin(state, 3, 1, 3);
    core_request_round(scene->core);
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        network.fetches = 0;
        report_pace(scene, rows[i].rate, rows[i].wait_share, rows[i].last_share);
        pass(scene, 5 * MINUTE_MS);
        assert_int_equal(network.fetches, rows[i].measures ? 6 : 0);
    }
}

static void ranks_that_train_again_are_not_stopped_for_a_test(void **state) {
    struct scene *scene = begin(state, 5, 1, 5);
    network.is_mute[E] = true;
    part("ab", "c", true);
    fail_without_culprit(scene);
    pass(scene, SECOND_MS);
    report_pace(scene, 1, 0, 0);
    pass(scene, MINUTE_MS);
    assert_string_equal(network.named, "c");
    assert_int_equal(scene->job->generation.number, 1);
}

static void a_closed_transfer_port_or_an_agent_without_one_costs_nothing(void **state) {
    struct scene *scene = begin(state, 5, 1, 4);
    scene->job->policy.replaces_stragglers = true;
    network.has_closed_port[A] = true;
    core_find_host(scene->core, "b")->transfer_port = 0;
    fail_without_culprit(scene);
    pass(scene, 5 * MINUTE_MS);
    assert_true(network.fetches > 0 && scene->job->generation.number == 1);
    assert_string_equal(network.named, "");
}

static void a_host_that_comes_back_during_the_second_attempt_gets_no_peer_excluded(void **state) {
    struct scene *scene = begin(state, 3, 1, 3);
    part("a", "b", true);
    network.is_dropped_once[A][C] = network.is_dropped_once[C][A] = true;
    fail_without_culprit(scene);
    pass(scene, 10 * SECOND_MS);
    assert_string_equal(network.named, "a");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_fewest_hosts_that_explain_the_failed_dials_are_excluded),
        TEST(an_excluded_host_returns_only_once_it_passes),
        TEST(a_dial_that_fails_once_names_nobody),
        TEST(no_reset_waits_for_a_test_and_silence_names_nobody),
        TEST(a_failure_with_a_culprit_starts_no_test),
        TEST(a_stall_names_the_host_and_only_a_failure_excludes_it),
        TEST(a_slow_link_is_reported_after_the_restart_and_kept),
        TEST(a_slow_link_is_swapped_for_a_spare_on_request_until_it_passes),
        TEST(a_slow_host_stays_until_the_spare_slots_of_a_peer_are_ready),
        TEST(links_are_measured_once_when_all_ranks_wait_or_the_rate_halves),
        TEST(ranks_that_train_again_are_not_stopped_for_a_test),
        TEST(a_host_that_comes_back_during_the_second_attempt_gets_no_peer_excluded),
        TEST(a_closed_transfer_port_or_an_agent_without_one_costs_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
