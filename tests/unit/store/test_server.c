/* The limits, set small. The test turns the server's loop itself. */
#include <errno.h>
#include <unistd.h>

#include "os/cleanup.h"
#include "os/clock.h"
#include "store/server.h"
#include "tests/unit/store/fixture.h"

#define CONNECTIONS 3
#define DATA_BYTES 20000
#define BUFFER_BYTES 40000

static struct event_base *base;
static struct store_server *server;
static uint16_t port;

static int set_up(void **state) {
    base = event_base_new();
    server = store_server_new(base, loopback_listen(&port), NULL, NULL,
                              (struct store_limits){DATA_BYTES, BUFFER_BYTES, CONNECTIONS});
    return 0;
}

static int tear_down(void **state) {
    store_server_free(server);
    event_base_free(base);
    return 0;
}

/* 0 if the server hung up. */
static size_t receive(int fd) {
    for (int64_t deadline = clock_now_ms() + MINUTE_MS; clock_now_ms() < deadline;) {
        event_base_loop(base, EVLOOP_NONBLOCK);
        char reply[64];
        ssize_t size = recv(fd, reply, sizeof reply, MSG_DONTWAIT);
        if (size >= 0 || errno != EAGAIN)
            return MAX(size, 0);
    }
    fail_msg("the server neither answered nor hung up");
    return 0;
}

static void transmit(int fd, struct c10d_bytes bytes) {
    assert_int_equal(send(fd, bytes.data, bytes.size, MSG_NOSIGNAL), bytes.size);
}

static bool is_served(int fd) {
    g_autoptr(GString) wire = wire_new();
    PUT(wire, C10D_PING);
    return send(fd, wire->str, wire->len, MSG_NOSIGNAL) > 0 && receive(fd) == sizeof(uint32_t);
}

static GString *set_request_new(size_t value_size) {
    g_autoptr(GString) value = filler_new(value_size, 'v');
    GString *wire = wire_new();
    PUT(wire, C10D_SET, bytes_of("k"), .value = bytes_in(value));
    return wire;
}

static void test_the_oldest_silent_connection_gives_way(void **state) {
    MUSTER_AUTOCLOSE int speaker = loopback_connect(port);
    assert_true(is_served(speaker));
    MUSTER_AUTOCLOSE int older = loopback_connect(port);
    MUSTER_AUTOCLOSE int newer = loopback_connect(port);
    MUSTER_AUTOCLOSE int newcomer = loopback_connect(port);
    assert_true(is_served(newcomer));
    assert_int_equal(receive(older), 0);
    assert_true(is_served(newer));
    assert_true(is_served(speaker));

    MUSTER_AUTOCLOSE int one_too_many = loopback_connect(port);
    assert_int_equal(receive(one_too_many), 0);
    shutdown(speaker, SHUT_WR);
    assert_int_equal(receive(speaker), 0);
    MUSTER_AUTOCLOSE int successor = loopback_connect(port);
    assert_true(is_served(successor));
}

static void test_full_buffers_cost_the_largest_holder(void **state) {
    g_autoptr(GString) large = set_request_new(30000);
    g_autoptr(GString) small = set_request_new(10000);
    MUSTER_AUTOCLOSE int hoarder = loopback_connect(port);
    MUSTER_AUTOCLOSE int modest = loopback_connect(port);
    transmit(hoarder, (struct c10d_bytes){(uint8_t *)large->str, large->len - 1});
    assert_true(is_served(modest));
    transmit(modest, (struct c10d_bytes){(uint8_t *)small->str, small->len - 1});
    assert_int_equal(receive(hoarder), 0);
    transmit(modest, LITERAL("v"));
    assert_true(is_served(modest));
}

static void test_a_full_store_drops_only_the_writer(void **state) {
    g_autoptr(GString) wire = set_request_new(DATA_BYTES);
    MUSTER_AUTOCLOSE int writer = loopback_connect(port);
    MUSTER_AUTOCLOSE int other = loopback_connect(port);
    transmit(writer, bytes_in(wire));
    assert_int_equal(receive(writer), 0);
    assert_true(is_served(other));
}

#define SERVER_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        SERVER_TEST(test_the_oldest_silent_connection_gives_way),
        SERVER_TEST(test_full_buffers_cost_the_largest_holder),
        SERVER_TEST(test_a_full_store_drops_only_the_writer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
