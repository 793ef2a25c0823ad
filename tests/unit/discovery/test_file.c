#include <sys/stat.h>
#include <unistd.h>

#include "discovery/sources/file.h"
#include "tests/unit/discovery/fixture.h"

static void test_edits_are_followed(void **state) {
    struct fixture *f = *state;
    file_put("hosts", "\ufeff# pool\r\na slots=2\r\n\r\nb_1.test:2\r\n127.0.0.3\r\n");
    fixture_watch(f, "file:hosts", PATIENCE_MS);
    await_hosts(f, "127.0.0.3 a=2 b_1.test=2");
    file_put("hosts", "a:2\nb\na\n");
    await_failure(f, "hosts, line 3: 'a': a is already on line 1");
    unlink("hosts");
    await_failure(f, "cannot read hosts: No such file");
    file_put("hosts", "c\n");
    await_hosts(f, "c");
    file_put("hosts", "");
    await_hosts(f, "");
    assert_string_equal(f->lists->str, "[127.0.0.3 a=2 b_1.test=2][c][]");
}

static void test_only_regular_files_are_read(void **state) {
    assert_int_equal(mkfifo("pipe", 0600), 0);
    assert_contains(fixture_poll(*state, "file:pipe"), "pipe is not a regular file");
    assert_contains(fixture_poll(*state, "file:."), ". is not a regular file");
}

/* Called directly, so that each state of the file is certain to be seen. */
static int poll_file(struct query *query) {
    g_autoptr(GHashTable) list = host_list_new();
    struct muster_error err;
    return source_file.poll(query, list, &err);
}

static void test_a_file_in_mid_write_does_not_count(void **state) {
    struct fixture *f = *state;
    struct query query = {.argument = "hosts", .timeout_ms = HOUR_MS};
    file_put("hosts", "gpu11:8\ngpu12:8\n");
    await(f, poll_file(&query) == 0);
    static const char *const stages[] = {"", "gpu1", "gpu11:", "gpu11:8\n"};
    for (size_t i = 0; i < G_N_ELEMENTS(stages); i++) {
        file_put("hosts", stages[i]);
        assert_int_equal(poll_file(&query), SOURCE_UNSETTLED);
    }
    await(f, poll_file(&query) == 0);
    source_file.free_memory(query.memory);
}

static void test_a_truncated_file_is_doubted_for_seconds(void **state) {
    struct fixture *f = *state;
    struct query query = {.argument = "hosts", .timeout_ms = HOUR_MS};
    file_put("hosts", "a\n");
    await(f, poll_file(&query) == 0);
    int64_t emptied_ms = clock_now_ms();
    file_put("hosts", "# generated\n");
    await(f, poll_file(&query) == 0);
    assert_true(clock_now_ms() - emptied_ms >= 5 * SECOND_MS);
    source_file.free_memory(query.memory);
}

static bool rewrite_and_see_failure(struct fixture *f) {
    g_autofree char *text = g_strdup_printf("gpu%" G_GINT64_FORMAT, clock_now_ms());
    file_put("hosts", text);
    return f->failure;
}

static void test_a_file_that_never_settles_is_a_failure(void **state) {
    struct fixture *f = *state;
    fixture_watch(f, "file:hosts", 300);
    await(f, rewrite_and_see_failure(f));
    assert_contains(f->failure, "hosts keeps changing");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        fixture_test(test_edits_are_followed),
        fixture_test(test_only_regular_files_are_read),
        fixture_test(test_a_file_in_mid_write_does_not_count),
        fixture_test(test_a_truncated_file_is_doubted_for_seconds),
        fixture_test(test_a_file_that_never_settles_is_a_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
