#include <semaphore.h>

#include "discovery/source.h"
#include "tests/unit/discovery/fixture.h"

static sem_t gate;
static int polls_begun, memories_freed;

/* Blocks as a dead file server would, until the test opens the gate. */
static int gated_poll(struct query *query, GHashTable *list, struct muster_error *err) {
    query->memory = &gate;
    g_atomic_int_inc(&polls_begun);
    sem_wait(&gate);
    return host_list_add_uncapped(list, query->argument, err);
}

static void count_free(void *memory) {
    g_atomic_int_inc(&memories_freed);
}

static void test_a_hung_poll_is_reported_and_never_doubled(void **state) {
    static const struct source gated = {"gated", gated_poll, count_free, false};
    struct fixture *f = *state;
    sem_init(&gate, 0, 0);
    f->discovery = discovery_start_source(f->base, &gated, "a", 1, 1, &fixture_observer, f);
    await(f, f->failures >= 2 && g_atomic_int_get(&polls_begun) > 0);
    assert_contains(f->failure, "gated:a has not answered for ");
    assert_int_equal(g_atomic_int_get(&polls_begun), 1);

    sem_post(&gate);
    await_hosts(f, "a");

    await(f, g_atomic_int_get(&polls_begun) == 2);
    fixture_reset(f);
    assert_int_equal(g_atomic_int_get(&memories_freed), 0);
    sem_post(&gate);
    await(f, g_atomic_int_get(&memories_freed) == 1);
    assert_null(f->hosts);
}

static void test_lists_are_reported_on_change_and_after_failure(void **state) {
    struct fixture *f = *state;
    file_put("answer", "echo b; echo a:2");
    fixture_watch(f, "script:echo >> polls; . ./answer", PATIENCE_MS);
    await(f, file_count_lines("polls") >= 3);
    file_put("answer", "exit 1");
    await(f, f->failures >= 2);
    file_put("answer", "echo a:2; echo b");
    await(f, g_str_equal(f->lists->str, "[a=2 b][a=2 b]"));
    file_put("answer", "echo a:3; echo b");
    await_hosts(f, "a=3 b");
    file_put("answer", "true");
    await_hosts(f, "");
    assert_string_equal(f->lists->str, "[a=2 b][a=2 b][a=3 b][]");
}

static void test_unknown_sources_are_refused(void **state) {
    struct fixture *f = *state;
    static const char *const sources[] = {"", "hosts.txt", "etcd:x", "file:", "script", "dnsx:a"};
    for (size_t i = 0; i < G_N_ELEMENTS(sources); i++) {
        struct muster_error err;
        assert_null(discovery_start(f->base, sources[i], 1, 1, &fixture_observer, f, &err));
        assert_contains(err.message, "write script:CMD, file:PATH");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        fixture_test(test_a_hung_poll_is_reported_and_never_doubled),
        fixture_test(test_lists_are_reported_on_change_and_after_failure),
        fixture_test(test_unknown_sources_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
