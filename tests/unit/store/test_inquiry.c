#include <sys/socket.h>
#include <unistd.h>

#include "os/cleanup.h"
#include "store/inquiry.h"
#include "store/service.h"
#include "tests/unit/store/fixture.h"

static void on_answer(void *subject, const char *refusal) {
    *(int *)subject = refusal ? VOUCH_NO : VOUCH_YES;
}

static struct socket_end host(uint8_t number) {
    return (struct socket_end){.address.s6_addr[15] = number};
}

static int add_agent(struct inquiries *inquiries, struct socket_end address) {
    int line[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, line), 0);
    inquiries_add_agent(inquiries, line[0], &address);
    return line[1];
}

static struct vouch_note next_question(struct event_base *base, int agent) {
    struct vouch_note note;
    while (read(agent, &note, sizeof note) != sizeof note)
        event_base_loop(base, EVLOOP_ONCE);
    return note;
}

static void say(struct event_base *base, int agent, struct vouch_note note, const int *verdict) {
    assert_int_equal(write(agent, &note, sizeof note), sizeof note);
    while (!*verdict)
        event_base_loop(base, EVLOOP_ONCE);
}

static void test_all_are_asked_only_about_an_address_that_no_agent_has(void **state) {
    struct event_base *base = event_base_new();
    struct inquiries *inquiries = inquiries_new(base, on_answer);
    MUSTER_AUTOCLOSE int slow = add_agent(inquiries, host(2));
    MUSTER_AUTOCLOSE int other = add_agent(inquiries, host(3));
    int known = 0, unknown = 0;
    inquiry_begin(inquiries, &(struct vouch_note){.caller = host(2)}, &known);
    inquiry_begin(inquiries, &(struct vouch_note){.caller = host(4)}, &unknown);

    for (int round = 0; round < 2; round++)
        assert_int_equal(next_question(base, other).caller.address.s6_addr[15], 4);
    struct vouch_note note = next_question(base, slow);
    assert_true(note.is_from_agents_address);
    note.kind = VOUCH_YES;
    say(base, slow, note, &known);
    note = next_question(base, slow);
    assert_false(note.is_from_agents_address);
    note.kind = VOUCH_NO;
    say(base, slow, note, &unknown);

    assert_int_equal(known, VOUCH_YES);
    assert_int_equal(unknown, VOUCH_NO);
    inquiries_free(inquiries);
    event_base_free(base);
}

/* As the coordinator's relay calls, for a rank of another host. */
static int ping_for(uint16_t port, struct socket_end caller) {
    int fd = loopback_connect(port);
    g_autoptr(GString) wire = wire_new();
    struct vouch_note note = {VOUCH_RELAYED, .caller = caller};
    g_string_prepend_len(wire, (const char *)&note, sizeof note);
    PUT(wire, C10D_PING);
    assert_int_equal(write(fd, wire->str, wire->len), wire->len);
    return fd;
}

static void test_callers_wait_for_an_agent_that_is_late(void **state) {
    uint16_t port;
    struct vouching vouching = {.key.bytes = {7}, .is_required = true};
    struct store_service *service = store_service_start(loopback_listen(&port), NULL, NULL, NULL, 0,
                                                        &vouching, &(struct muster_error){0});
    assert_non_null(service);
    MUSTER_AUTOCLOSE int admitted = ping_for(port, host(2));
    MUSTER_AUTOCLOSE int refused = ping_for(port, host(3));
    MUSTER_AUTOCLOSE int unanswered = ping_for(port, host(4));
    MUSTER_AUTOCLOSE int agent = loopback_connect(port);
    struct vouch_note note = {VOUCH_HELLO, .key = vouching.key};
    assert_int_equal(write(agent, &note, sizeof note), sizeof note);

    for (unsigned seen = 0; seen != (1 << 2 | 1 << 3 | 1 << 4);) {
        assert_int_equal(recv(agent, &note, sizeof note, MSG_WAITALL), sizeof note);
        int number = note.caller.address.s6_addr[15];
        seen |= 1U << number;
        note.kind = number == 2 ? VOUCH_YES : VOUCH_NO;
        if (number != 4)
            assert_int_equal(write(agent, &note, sizeof note), sizeof note);
    }

    uint32_t nonce;
    assert_int_equal(read(admitted, &nonce, sizeof nonce), sizeof nonce);
    assert_true(read(refused, &nonce, sizeof nonce) <= 0);
    store_service_stop(service);
    assert_true(read(unanswered, &nonce, sizeof nonce) <= 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_all_are_asked_only_about_an_address_that_no_agent_has),
        cmocka_unit_test(test_callers_wait_for_an_agent_that_is_late),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
