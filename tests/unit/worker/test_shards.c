/* When a job's shards wake the agent. */
#include "tests/unit/unit.h"
#include "worker/cache/shards.h"

static void count(evutil_socket_t fd, short what, void *changes) {
    ++*(int *)changes;
}

/* Each change makes a waiting rank try again, so one for each try would never end. */
static void test_a_dropped_shard_changes_only_when_it_is_released(void **state) {
    int changes = 0;
    struct event_base *base = event_base_new();
    struct event *changed = evtimer_new(base, count, &changes);
    struct shards shards;
    struct muster_error err;
    shards_init(&shards, base, changed, 1 << 20);
    struct shard *old = shards_add(&shards, &(struct shard){{1, commit_id(0, 1), 0, 1}}, &err);
    assert_non_null(old);

    shards_note_commit(&shards, commit_id(0, 2), NULL, 0);
    event_base_loop(base, EVLOOP_NONBLOCK);
    assert_int_equal(changes, 1);
    shards_keep_only(&shards, commit_id(0, 2), NULL, 0);
    event_base_loop(base, EVLOOP_NONBLOCK);
    assert_int_equal(changes, 1);
    shard_release(&shards, old);
    event_base_loop(base, EVLOOP_NONBLOCK);
    assert_int_equal(changes, 2);

    shards_clear(&shards);
    event_free(changed);
    event_base_free(base);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_dropped_shard_changes_only_when_it_is_released)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
