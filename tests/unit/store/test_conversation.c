#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "store/conversation.h"
#include "tests/unit/store/fixture.h"

static struct table *table;
static struct bundles *bundles;
static struct conversation conversation;
static struct replies *replies;
static struct muster_error err;
static int sockets[2];
static GString *received;

static int set_up(void **state) {
    table = table_new(64 << 20);
    bundles = bundles_new(1 << 20);
    conversation = (struct conversation){table, bundles};
    replies = replies_new();
    received = g_string_new(NULL);
    /* A small buffer, so that sends stop in the middle of pieces. */
    return socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets) ||
           setsockopt(sockets[0], SOL_SOCKET, SO_SNDBUF, &(int){5000}, sizeof(int));
}

static int tear_down(void **state) {
    conversation_finish(&conversation);
    replies_free(replies);
    bundles_free(bundles);
    table_free(table);
    g_string_free(received, TRUE);
    return close(sockets[0]) || close(sockets[1]);
}

static void deliver(void) {
    int r;
    do {
        r = replies_send(replies, sockets[0]);
        char chunk[4096];
        for (ssize_t size; (size = read(sockets[1], chunk, sizeof chunk)) > 0;)
            g_string_append_len(received, chunk, size);
    } while (r == -EAGAIN);
    assert_int_equal(r, 0);
}

static int feed(struct c10d_bytes input) {
    int r = conversation_feed(&conversation, input, replies, &err);
    for (deliver(); r == CONVERSATION_NEEDS_ROOM; deliver())
        r = conversation_feed(&conversation, LITERAL(""), replies, &err);
    return r;
}

static void assert_received(struct c10d_bytes expected) {
    assert_int_equal(received->len, expected.size);
    assert_true(memcmp(received->str, expected.data, expected.size) == 0);
    g_string_truncate(received, 0);
}

static void test_replies_do_not_depend_on_how_input_is_cut(void **state) {
    g_autoptr(GString) wire = wire_new();
    g_autoptr(GString) expected = g_string_new(NULL);
    g_autoptr(GString) value = g_string_new(NULL);
    for (int i = 0; i < 40; i++) {
        g_autoptr(GString) part = filler_new(i * i * 3, (char)('A' + i));
        PUT(wire, i % 8 ? C10D_APPEND : C10D_SET, bytes_of("k"), .value = bytes_in(part));
        g_string_append(g_string_truncate(value, i % 8 ? value->len : 0), part->str);
        PUT(wire, C10D_MULTI_GET, .list = keys_named("k-k"));
        put_string(expected, bytes_in(value));
        put_string(expected, LITERAL(""));
        put_string(expected, bytes_in(value));
    }
    const size_t cuts[] = {1, 7, 1000, wire->len};
    for (size_t i = 0; i < G_N_ELEMENTS(cuts); i++) {
        for (size_t at = 0; at < wire->len; at += cuts[i]) {
            struct c10d_bytes cut = {(uint8_t *)wire->str + at, MIN(cuts[i], wire->len - at)};
            assert_int_equal(feed(cut), CONVERSATION_NEEDS_INPUT);
        }
        assert_received(bytes_in(expected));
        assert_int_equal(conversation_memory_used(&conversation), 0);
    }
}

static void test_requests_behind_a_wait_are_answered_after_it(void **state) {
    g_autoptr(GString) wire = wire_new();
    PUT(wire, C10D_WAIT, .list = keys_named("k"));
    PUT(wire, C10D_GET, bytes_of("k"));
    feed(bytes_in(wire));
    assert_received(LITERAL(""));
    table_set(table, bytes_of("k"), bytes_of("v"));
    assert_ptr_equal(table_take_woken(table), &conversation.waiter);
    conversation_wake(&conversation, replies);
    feed(LITERAL(""));
    assert_received(LITERAL("\0\1\0\0\0\0\0\0\0v"));
}

static void test_a_cancel_is_always_answered(void **state) {
    g_autoptr(GString) wire = wire_new();
    PUT(wire, C10D_CANCEL_WAIT);
    PUT(wire, C10D_WAIT, .list = keys_named("k"));
    PUT(wire, C10D_CANCEL_WAIT);
    PUT(wire, C10D_SET, bytes_of("k"), .value = bytes_of("v"));
    feed(bytes_in(wire));
    assert_received(LITERAL("\1\1"));
    assert_null(table_take_woken(table));
}

static void test_input_behind_a_wait_is_limited(void **state) {
    g_autoptr(GString) wire = wire_new();
    PUT(wire, C10D_WAIT, .list = keys_named("k"));
    feed(bytes_in(wire));
    g_autoptr(GString) counts = filler_new(CONVERSATION_AHEAD_MAX, C10D_COUNT_KEYS);
    assert_int_equal(feed(bytes_in(counts)), CONVERSATION_NEEDS_INPUT);
    assert_int_equal(feed(LITERAL("\7")), -ENOBUFS);
}

static void test_a_large_multi_get_is_not_copied(void **state) {
    enum { KEY_COUNT = 10000 };
    g_autoptr(GString) value = filler_new(1000, 'v');
    table_set(table, bytes_of("k"), bytes_in(value));
    g_autoptr(GString) keys = g_string_new(NULL);
    g_autoptr(GString) expected = g_string_new(NULL);
    for (int i = 0; i < KEY_COUNT; i++) {
        put_string(keys, bytes_of("k"));
        put_string(expected, bytes_in(value));
    }
    g_autoptr(GString) wire = wire_new();
    PUT(wire, C10D_MULTI_GET, .list = {bytes_in(keys), KEY_COUNT});
    conversation_feed(&conversation, bytes_in(wire), replies, &err);
    assert_true(replies_memory_used(replies) < expected->len / 10);
    table_delete(table, bytes_of("k"));
    deliver();
    assert_received(bytes_in(expected));
    assert_int_equal(table_memory_used(table), 0);
}

static void test_a_bad_add_names_its_key(void **state) {
    g_autoptr(GString) wire = wire_new();
    PUT(wire, C10D_SET, bytes_of("/name"), .value = bytes_of("text"));
    PUT(wire, C10D_ADD, bytes_of("/name"), .number = 1);
    assert_int_equal(feed(bytes_in(wire)), -EINVAL);
    assert_contains(err.message, "'/name'");
}

static void count_key(struct c10d_bytes key, void *count) {
    ++*(size_t *)count;
}

/* Requests that are well formed but for a few bytes get further than noise does. */
static void test_damaged_requests_leave_the_table_sound(void **state) {
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (int round = 0; round < 3000; round++) {
        g_autoptr(GString) wire = wire_new();
        for (int i = 0; i < 30; i++) {
            enum c10d_op op = g_rand_int_range(random, C10D_SET, C10D_BARRIER + 1);
            struct c10d_list list = keys_named("ab");
            list.count = op == C10D_MULTI_SET ? 1 : 2;
            PUT(wire, op, bytes_of(i % 2 ? "a" : "b"), bytes_of("1"), bytes_of("1"), 2, list);
        }
        for (int i = 0; i < 2; i++)
            wire->str[g_rand_int(random) % wire->len] = (char)g_rand_int_range(random, 0, 24);
        feed(bytes_in(wire));
        conversation_finish(&conversation);
        conversation = (struct conversation){table, bundles};
        size_t listed = 0;
        table_each_key(table, count_key, &listed);
        assert_int_equal(listed, table_count_keys(table));
        assert_null(table_take_woken(table));
    }
}

#define CONVERSATION_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        CONVERSATION_TEST(test_replies_do_not_depend_on_how_input_is_cut),
        CONVERSATION_TEST(test_requests_behind_a_wait_are_answered_after_it),
        CONVERSATION_TEST(test_a_cancel_is_always_answered),
        CONVERSATION_TEST(test_input_behind_a_wait_is_limited),
        CONVERSATION_TEST(test_a_large_multi_get_is_not_copied),
        CONVERSATION_TEST(test_a_bad_add_names_its_key),
        CONVERSATION_TEST(test_damaged_requests_leave_the_table_sound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
