/* A link from its acceptance to its end, and who gets each of its messages. */
#include <poll.h>
#include <unistd.h>

#include "coordinator/logs/stream.h"

void session_expect_report(struct session *session, bool is_expected) {
    struct coordinator *coordinator = session->coordinator;
    bool was_expected = session->owes_report;
    session->owes_report = is_expected;
    coordinator->reports_due += is_expected - was_expected;
    if (was_expected && coordinator->reports_due == 0)
        coordinator_wake(coordinator);
}

void session_free(struct session *session) {
    session_expect_report(session, false);
    capacity_release(session);
    admission_withdraw(session);
    diagnostics_cancel(session);
    follower_free(session->follower);
    g_clear_pointer(&session->receipt, event_free);
    g_queue_unlink(&session->coordinator->sessions, &session->node);
    link_free(session->link);
    g_free(session->started_gpus);
    g_free(session);
}

void session_refuse(struct session *session, const char *reason) {
    Wire__Refusal refusal = WIRE__REFUSAL__INIT;
    refusal.reason = (char *)reason;
    link_send(session->link, &refusal.base);
    session->is_closing = true;
}

static void on_ready(void *self) {
    capacity_end_handshake(self);
}

static bool may_ask(struct session *session, const Wire__Message *message) {
    const Wire__Greeting *greeting = message->greeting;
    struct muster_error err;
    if (!greeting ||
        version_check_peer("a command", greeting->protocol, greeting->version, &err) == 0)
        return capacity_admits(session, message);
    session_refuse(session, err.message);
    return false;
}

static bool is_from_node(const struct session *session, const Wire__Message *message) {
    return session->host || message->body_case == WIRE__MESSAGE__BODY_FAREWELL ||
           (message->body_case == WIRE__MESSAGE__BODY_HELLO && message->hello->dedicated_job);
}

static void on_message(const Wire__Message *message, void *self) {
    struct session *session = self;
    if (session->is_closing || session->hello || (!session->host && !may_ask(session, message)))
        return;
    if (session->coordinator->options->key_is_guessable && !is_from_node(session, message))
        session_refuse(session, "this coordinator has no token, so it serves only 'muster "
                                "torchrun'; give all its nodes a --token-file");
    else if (message->body_case == WIRE__MESSAGE__BODY_FAREWELL)
        reports_take_farewell(session, message->farewell);
    else if (session->host)
        reports_take(session, message);
    else if (message->body_case == WIRE__MESSAGE__BODY_HELLO)
        admission_take_hello(session, message->hello);
    else if (message->body_case == WIRE__MESSAGE__BODY_EXAMINE)
        diagnostics_start(session, message->examine);
    else if (!requests_answer(session, message))
        session_refuse(session, "the coordinator, muster " MUSTER_VERSION
                                ", does not know that request; upgrade it");
}

static void on_flushed(void *self) {
    struct session *session = self;
    if (session->is_closing)
        session_free(session);
    else if (session->follower)
        follower_feed(session->follower);
}

static void on_end(enum link_end end, const char *why, void *self) {
    struct session *session = self;
    if (end == LINK_END_WRONG_TOKEN || end == LINK_END_NONSENSE)
        log_throttled(&session->coordinator->strangers, "hung up: %s", why);
    session_free(session);
}

static void prefetch_host(void *self) {
    const struct session *session = self;
    if (session->host)
        core_prefetch_host(session->host);
}

static bool peer_has_left(int fd) {
    return poll(&(struct pollfd){fd, POLLRDHUP, 0}, 1, 0) > 0;
}

void session_accept(int fd, const struct sockaddr *peer, void *coordinator) {
    static const struct link_handlers handlers = {on_ready, on_message,        on_flushed,
                                                  on_end,   MESSAGE_MAX_BYTES, prefetch_host};
    /* Under overload, handshakes with those who gave up would keep the rest waiting for ever. */
    if (peer_has_left(fd)) {
        close(fd);
        return;
    }
    struct coordinator *owner = coordinator;
    struct session *session = g_new(struct session, 1);
    *session = (struct session){owner, .node.data = session};
    session->link = link_accept(owner->base, owner->key, fd, &handlers, session);
    g_queue_push_tail_link(&owner->sessions, &session->node);
    capacity_note_caller(session);
}
