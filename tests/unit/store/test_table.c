#include <errno.h>

#include "store/table.h"
#include "tests/unit/store/fixture.h"

#define MEMORY_LIMIT 65536

static struct table *table;

static int set_up(void **state) {
    table = table_new(MEMORY_LIMIT);
    return 0;
}

static int tear_down(void **state) {
    table_free(table);
    return 0;
}

static void set(const char *key, const char *value) {
    assert_int_equal(table_set(table, bytes_of(key), bytes_of(value)), 0);
}

static const char *get(const char *key) {
    const struct value *value = table_get(table, bytes_of(key));
    return value ? (const char *)value->data : "(absent)";
}

static void test_add_reads_numbers_as_pytorch_does(void **state) {
    static const struct {
        const char *before;
        int result;
        const char *after;
    } rows[] = {
        {"41", 0, "42"},
        {" 12ab", 0, "13"},
        {"+5", 0, "6"},
        {"-1", 0, "0"},
        {"010", 0, "11"},
        {"9223372036854775807", 0, "-9223372036854775808"},
        {"9223372036854775808", -EINVAL, "9223372036854775808"},
        {"", -EINVAL, ""},
        {"-", -EINVAL, "-"},
        {"x1", -EINVAL, "x1"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        set("n", rows[i].before);
        int64_t sum;
        if (table_add(table, bytes_of("n"), 1, &sum) != rows[i].result)
            fail_msg("wrong result for '%s'", rows[i].before);
        assert_string_equal(get("n"), rows[i].after);
    }
}

static void test_compare_set(void **state) {
    static const struct {
        const char *expected, *value, *after;
    } steps[] = {
        {"x", "a", "(absent)"}, {"", "a", "a"}, {"", "b", "a"}, {"x", "b", "a"},
        {"ab", "b", "a"},       {"a", "", ""},  {"", "c", "c"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(steps); i++) {
        table_compare_set(table, bytes_of("k"), bytes_of(steps[i].expected),
                          bytes_of(steps[i].value));
        assert_string_equal(get("k"), steps[i].after);
    }
}

static void test_a_shared_value_keeps_its_bytes(void **state) {
    set("k", "old");
    struct value *shared = value_ref(table_get(table, bytes_of("k")));
    set("k", "new");
    assert_string_equal(get("k"), "new");
    table_delete(table, bytes_of("k"));
    assert_memory_equal(shared->data, "old", 3);
    assert_true(table_memory_used(table) > 0);
    value_unref(shared);
    assert_int_equal(table_memory_used(table), 0);
}

static void test_a_wait_needs_each_key_written_once(void **state) {
    struct waiter waiter = {0};
    set("a", "");
    assert_int_equal(table_wait(table, &waiter, keys_named("")), TABLE_READY);
    assert_int_equal(table_wait(table, &waiter, keys_named("abcb")), TABLE_WAITING);
    assert_int_equal(table_count_keys(table), 1);
    assert_false(table_has_all(table, keys_named("b")));
    set("b", "1");
    set("b", "2");
    table_delete(table, bytes_of("b"));
    assert_null(table_take_woken(table));
    table_append(table, bytes_of("c"), bytes_of(""));
    assert_ptr_equal(table_take_woken(table), &waiter);
    assert_null(table_take_woken(table));
}

static void test_a_cancelled_wait_leaves_nothing(void **state) {
    struct waiter waiter = {0};
    table_wait(table, &waiter, keys_named("aba"));
    table_cancel(table, &waiter);
    assert_int_equal(table_memory_used(table), 0);

    table_wait(table, &waiter, keys_named("a"));
    set("a", "");
    table_cancel(table, &waiter);
    assert_null(table_take_woken(table));
}

static void test_each_push_wakes_one_waiter_in_order(void **state) {
    struct waiter waiters[2] = {0};
    for (size_t i = 0; i < 2; i++)
        table_wait(table, &waiters[i], keys_named("q"));
    for (size_t i = 0; i < 2; i++) {
        table_push(table, bytes_of("q"), bytes_of("item"));
        assert_ptr_equal(table_take_woken(table), &waiters[i]);
        assert_null(table_take_woken(table));
    }
    assert_int_equal(table_count_keys(table), 0);
    assert_false(table_delete(table, bytes_of("q")));
    for (size_t i = 0; i < 2; i++)
        value_unref(table_pop(table, bytes_of("q")));
    assert_int_equal(table_memory_used(table), 0);
}

static void test_a_barrier_counts_those_who_gave_up(void **state) {
    struct waiter patient = {0}, impatient = {0}, last = {0};
    assert_int_equal(table_barrier(table, &patient, bytes_of("b"), 3), TABLE_WAITING);
    assert_int_equal(table_barrier(table, &impatient, bytes_of("b"), 3), TABLE_WAITING);
    table_cancel(table, &impatient);
    assert_null(table_take_woken(table));
    assert_int_equal(table_barrier(table, &last, bytes_of("b"), 3), TABLE_READY);
    assert_ptr_equal(table_take_woken(table), &patient);
    assert_null(table_take_woken(table));
    assert_int_equal(table_barrier(table, &impatient, bytes_of("b"), 3), TABLE_READY);
}

static void test_a_write_past_the_limit_changes_nothing(void **state) {
    g_autoptr(GString) large = filler_new(MEMORY_LIMIT, 'x');
    set("k", "small");
    size_t used = table_memory_used(table);
    assert_int_equal(table_set(table, bytes_of("k"), bytes_in(large)), -ENOMEM);
    assert_int_equal(table_set(table, bytes_of("new"), bytes_in(large)), -ENOMEM);
    assert_int_equal(table_append(table, bytes_of("k"), bytes_in(large)), -ENOMEM);
    assert_int_equal(table_push(table, bytes_of("q"), bytes_in(large)), -ENOMEM);
    assert_int_equal(table_push(table, bytes_in(large), bytes_of("item")), -ENOMEM);

    g_autoptr(GString) strings = g_string_new(NULL);
    put_string(strings, bytes_of("a"));
    put_string(strings, bytes_in(large));
    struct waiter waiter = {0};
    assert_int_equal(table_wait(table, &waiter, (struct c10d_list){bytes_in(strings), 2}), -ENOMEM);

    assert_string_equal(get("k"), "small");
    assert_int_equal(table_count_keys(table), 1);
    assert_int_equal(table_memory_used(table), used);
}

static void test_a_value_that_shrinks_gives_memory_back(void **state) {
    g_autoptr(GString) large = filler_new(MEMORY_LIMIT * 3 / 4, 'x');
    set("a", large->str);
    set("a", "");
    set("b", large->str);
}

#define TABLE_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TABLE_TEST(test_add_reads_numbers_as_pytorch_does),
        TABLE_TEST(test_compare_set),
        TABLE_TEST(test_a_shared_value_keeps_its_bytes),
        TABLE_TEST(test_a_wait_needs_each_key_written_once),
        TABLE_TEST(test_a_cancelled_wait_leaves_nothing),
        TABLE_TEST(test_each_push_wakes_one_waiter_in_order),
        TABLE_TEST(test_a_barrier_counts_those_who_gave_up),
        TABLE_TEST(test_a_write_past_the_limit_changes_nothing),
        TABLE_TEST(test_a_value_that_shrinks_gives_memory_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
