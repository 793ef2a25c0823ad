/* Real TLS links over loopback, more of them than one batch takes. */
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/socket.h"
#include "proto/link.c" // NOLINT(bugprone-suspicious-include): to see that a record is held back.
#include "tests/unit/unit.h"

#define PAIRS 150
#define TIMEOUT_MS (60 * SECOND_MS)

struct end {
    struct link *link;
    int fd;
    int sent, received;
    bool is_ready, has_ended;
    struct end *victim; /* It is freed when this one gets a message. */
};

static struct event_base *base;
static struct event *deadline;
static struct link_key *server_key, *client_key;
static struct end servers[PAIRS], clients[PAIRS];

#define TURN_UNTIL(condition)                                                                      \
    while (!(condition)) {                                                                         \
        assert_true(evtimer_pending(deadline, NULL));                                              \
        event_base_loop(base, EVLOOP_ONCE);                                                        \
    }

static void only_wake(evutil_socket_t fd, short what, void *unused) {
}

static void on_ready(void *self) {
    ((struct end *)self)->is_ready = true;
}

static void on_message(const Wire__Message *message, void *self) {
    struct end *end = self;
    assert_non_null(end->link);
    assert_int_equal(message->body_case, WIRE__MESSAGE__BODY_STOP);
    assert_int_equal(message->stop->generation, end->received++);
    assert_int_equal(strspn(message->stop->reason, "x"), message->stop->grace);
    if (end->victim)
        g_clear_pointer(&end->victim->link, link_free);
}

static void on_end(enum link_end how, const char *why, void *self) {
    struct end *end = self;
    assert_false(end->has_ended);
    end->has_ended = true;
}

static void say(struct end *end, void (*how)(struct link *, const ProtobufCMessage *), int size) {
    g_autofree char *padding = g_strnfill(size, 'x');
    Wire__Stop stop = WIRE__STOP__INIT;
    stop.generation = end->sent++;
    stop.grace = size;
    stop.reason = padding;
    how(end->link, &stop.base);
}

static int connect_all(void **state) {
    static const struct link_handlers handlers = {on_ready, on_message, NULL, on_end,
                                                  MESSAGE_MAX_BYTES};
    base = event_base_new();
    deadline = evtimer_new(base, only_wake, NULL);
    timer_after(deadline, TIMEOUT_MS);
    server_key = link_key_new("token");
    client_key = link_key_new("token");
    struct endpoint endpoint = {"127.0.0.1"};
    int door = endpoint_listen(&endpoint, &(struct muster_error){0});
    assert_true(door >= 0);
    struct event *knock = event_new(base, door, EV_READ | EV_PERSIST, only_wake, NULL);
    event_add(knock, NULL);
    for (int i = 0; i < PAIRS; i++) {
        struct end *server = &servers[i], *client = &clients[i];
        *server = *client = (struct end){0};
        client->link = link_dial(base, client_key, &endpoint, &handlers, client);
        TURN_UNTIL((server->fd = accept4(door, NULL, NULL, SOCK_NONBLOCK)) >= 0);
        server->link = link_accept(base, server_key, server->fd, &handlers, server);
        TURN_UNTIL(server->is_ready && client->is_ready);
    }
    event_free(knock);
    close(door);
    return 0;
}

static int free_all(void **state) {
    for (int i = 0; i < PAIRS; i++) {
        link_free(servers[i].link);
        link_free(clients[i].link);
    }
    link_key_free(server_key);
    link_key_free(client_key);
    event_free(deadline);
    event_base_free(base);
    return 0;
}

static void await_all(const struct end *senders, const struct end *receivers) {
    for (int i = 0; i < PAIRS; i++)
        TURN_UNTIL(receivers[i].received == senders[i].sent);
}

static void test_batched_messages_keep_their_order_among_others(void **state) {
    void (*const ways[])(struct link *, const ProtobufCMessage *) = {
        link_send_batched, link_send_batched, link_send_batched, link_send_now, link_send};
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (int round = 0; round < 20; round++) {
        for (int i = 0; i < 3 * PAIRS; i++)
            say(&servers[g_rand_int_range(random, 0, PAIRS)],
                ways[g_rand_int_range(random, 0, G_N_ELEMENTS(ways))],
                1 << g_rand_int_range(random, 0, 16));
        link_flush_batch(server_key);
        await_all(servers, clients);
    }
}

static void test_what_a_full_socket_refuses_follows_later(void **state) {
    struct end *server = &servers[0];
    assert_return_code(setsockopt(server->fd, SOL_SOCKET, SO_SNDBUF, &(int){1}, sizeof(int)), 0);
    for (int i = 0; i < 200; i++)
        say(server, link_send_batched, 15000);
    link_flush_batch(server_key);
    assert_true(evbuffer_get_length(link_outgoing(server->link)) > 0);
    await_all(servers, clients);

    /* With nothing queued behind it, the held record alone must ask for room. */
    for (int i = 0; !server->link->socket.held; i++) {
        assert_true(i < 10000);
        say(server, link_send_batched, 15000);
        link_flush_batch(server_key);
    }
    await_all(servers, clients);
}

static void test_a_link_that_is_freed_sends_what_it_held(void **state) {
    for (int i = 0; i < PAIRS; i++) {
        say(&servers[i], link_send_batched, 10);
        g_clear_pointer(&servers[i].link, link_free);
    }
    for (int i = 0; i < PAIRS; i++) {
        TURN_UNTIL(clients[i].has_ended);
        assert_int_equal(clients[i].received, 1);
    }
}

static void test_a_burst_is_read_whole_whatever_its_sizes(void **state) {
    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    for (int round = 0; round < 10; round++) {
        for (int i = 0; i < PAIRS; i++) {
            int longest = 1 << g_rand_int_range(random, 1, 16);
            for (int left = g_rand_int_range(random, 1, longest < 200 ? 40 : 5); left > 0; left--)
                say(&clients[i], link_send_now, g_rand_int_range(random, 0, longest));
        }
        await_all(clients, servers);
    }
}

static void test_last_words_in_a_burst_come_before_the_end(void **state) {
    for (int i = 0; i < PAIRS; i++) {
        say(&clients[i], link_send_now, 10);
        g_clear_pointer(&clients[i].link, link_free);
    }
    for (int i = 0; i < PAIRS; i++) {
        TURN_UNTIL(servers[i].has_ended);
        assert_int_equal(servers[i].received, 1);
    }
}

static void test_a_handler_may_free_a_link_that_waits_to_be_read(void **state) {
    for (int i = 0; i < PAIRS; i++) {
        servers[i].victim = &servers[i ^ 1];
        say(&clients[i], link_send_now, 10);
    }
    for (int i = 0; i < PAIRS; i += 2) {
        TURN_UNTIL(clients[i].has_ended || clients[i + 1].has_ended);
        assert_int_equal(servers[i].received + servers[i + 1].received, 1);
    }
}

static void count_heard(evutil_socket_t fd, short what, void *count) {
    link_read_batch(server_key);
    for (int i = 0; i < PAIRS; i++)
        *(int *)count += servers[i].received;
}

static void test_a_timer_can_have_all_that_arrived_read_first(void **state) {
    int speakers = 20, heard = 0;
    for (int i = 0; i < speakers; i++) {
        say(&clients[i], link_send_now, 10);
        assert_int_equal(poll(&(struct pollfd){servers[i].fd, POLLIN}, 1, TIMEOUT_MS), 1);
    }
    struct event *judge = evtimer_new(base, count_heard, &heard);
    timer_after(judge, 0);
    TURN_UNTIL(!evtimer_pending(judge, NULL));
    event_free(judge);
    assert_int_equal(heard, speakers);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, connect_all, free_all)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_batched_messages_keep_their_order_among_others),
        TEST(test_what_a_full_socket_refuses_follows_later),
        TEST(test_a_link_that_is_freed_sends_what_it_held),
        TEST(test_a_burst_is_read_whole_whatever_its_sizes),
        TEST(test_last_words_in_a_burst_come_before_the_end),
        TEST(test_a_timer_can_have_all_that_arrived_read_first),
        TEST(test_a_handler_may_free_a_link_that_waits_to_be_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
