#include "coordinator/server/server.h"

#include <poll.h>
#include <unistd.h>

#include "coordinator/access/permissions.h"
#include "coordinator/access/tokens.h"
#include "coordinator/code/store.h"
#include "coordinator/coordinator.h"
#include "coordinator/leadership.h"
#include "coordinator/logs/log_feed.h"
#include "coordinator/rounds.h"
#include "coordinator/server/capacity.h"
#include "coordinator/server/diagnostics.h"
#include "coordinator/server/hello.h"
#include "coordinator/server/orders.h"
#include "coordinator/server/reports.h"
#include "coordinator/server/requests.h"
#include "coordinator/server/session.h"
#include "coordinator/server/stacks.h"
#include "coordinator/server/store_relay.h"
#include "os/clock.h"
#include "os/listener.h"
#include "os/log.h"
#include "os/process.h"

/* However many connect, logs must still be written and discovery run. */
#define RESERVED_DESCRIPTORS 12

struct server {
    struct pool *pool;
    struct link_key *key;
    struct listener *listener;
    struct store_relay relay;
    struct capacity capacity;
    struct event *handshake_deadline;
    GQueue sessions;
    GQueue askers;                  /* The sessions that have requests. */
    GQueue diagnostics, gatherings; /* That are under way. */
    bool ignores_callers;
    uint64_t tokens_version; /* That the sessions have been brought up to. */
    struct log_throttle strangers, slow_handshakes, turned_away, namesakes, excess_hosts;
};

static void close_session(struct session *session) {
    struct server *server = session->server;
    struct rounds *rounds = server->pool->rounds;
    rounds_expect_report(rounds, &session->owes_report, false);
    capacity_remove(&server->capacity, &session->caller);
    /* Others may be waiting for its name. */
    if (session->connection)
        core_disconnect(rounds_urgent_input(rounds), session->connection);
    hello_free(session->hello);
    if (session->requests.length > 0)
        g_queue_remove(&server->askers, session);
    requests_drop(session);
    diagnostics_cancel(session);
    stacks_cancel(session);
    follower_stop(&session->follower);
    if (session->log_feed)
        g_queue_remove(&server->pool->log_feeds, session->log_feed);
    log_feed_free(session->log_feed);
    disk_request_free(session->receipt);
    g_queue_unlink(&server->sessions, &session->list_link);
    link_free(session->link);
    g_free(session->known.numbers);
    g_free(session->started_gpus);
    g_free(session);
}

static bool has_room(struct session *session, bool is_needed) {
    struct server *server = session->server;
    struct muster_error err;
    if (capacity_keep(&server->capacity, &session->caller, is_needed, &err) == 0)
        return true;
    log_throttled(&server->turned_away, "turned %s away: %s", link_peer_address(session->link).text,
                  err.message);
    session_put_off(session, err.message);
    return false;
}

static bool will_last(const struct core *core, const Wire__Follow *follow) {
    const struct job *job = core_find_job(core, follow->job);
    return !follow->stops_at_present && !(job && job->phase == PHASE_DONE);
}

/* If not, it has been told why. */
static bool may_ask(struct session *session, const Wire__Message *message) {
    const struct core *core = session->pool->core;
    const Wire__Greeting *greeting = message->greeting;
    bool is_hello = message->body_case == WIRE__MESSAGE__BODY_HELLO;
    struct muster_error err;
    if (greeting &&
        version_check_peer("a command", greeting->protocol, greeting->version, &err) < 0) {
        session_refuse(session, err.message);
        return false;
    }
    const struct identity *sender = link_identity(session->link);
    if (tokens_check(session->pool->tokens, sender, &err) < 0 ||
        permissions_check_message(sender, message, &err) < 0) {
        session_refuse(session, err.message);
        return false;
    }
    if (session->pool->options->key_is_guessable &&
        message->body_case != WIRE__MESSAGE__BODY_FAREWELL &&
        message->body_case != WIRE__MESSAGE__BODY_ROLE_REQUEST &&
        !(is_hello && message->hello->dedicated_job)) {
        session_refuse(session, "this coordinator has no token, so it serves only 'muster "
                                "torchrun'; give all its nodes a --token-file");
        return false;
    }
    if (is_hello)
        return has_room(session, core_needs_agent(core, message->hello->name));
    if (message->body_case == WIRE__MESSAGE__BODY_FOLLOW &&
        core_may_recall(rounds_input(session->pool->rounds), message->follow->job)) {
        session_put_off(session, "the coordinator does not know the job, and waits for its hosts");
        return false;
    }
    if (message->body_case == WIRE__MESSAGE__BODY_FOLLOW && will_last(core, message->follow))
        return has_room(session, false);
    return true;
}

/* It comes from the process that outlives an agent, on a link of its own. */
static void take_farewell(struct session *session, const Wire__Farewell *farewell) {
    struct core *core = rounds_urgent_input(session->pool->rounds);
    struct host *host = core_find_host(core, farewell->name);
    if (host && host->incarnation == farewell->incarnation)
        core_agent_exited(core, host, farewell->was_planned);
    close_session(session);
}

static void tell_role(struct session *session) {
    Wire__Role role = WIRE__ROLE__INIT;
    const struct leadership *leadership = session->pool->options->leadership;
    role.is_leader = true;
    role.election = leadership ? leadership->election : 0;
    role.pool = empty_if_null(leadership ? leadership->pool : NULL);
    session_send_last(session, &role.base);
}

static void drop_standby(void *session) {
    close_session(session);
}

static void feed_standby(struct session *session, const Wire__CopyLogs *request) {
    const struct leadership *leadership = session->pool->options->leadership;
    struct server *server = session->server;
    if (session->log_feed) {
        log_feed_take_receipt(session->log_feed);
    } else if (!leadership || request->election != leadership->election) {
        session_put_off(session, "this is not the coordinator that has won that election");
    } else {
        session->log_feed =
            log_feed_new(session->pool, session->link, request, drop_standby, session);
        g_queue_push_tail(&server->pool->log_feeds, session->log_feed);
    }
}

static void take_request(struct session *session, const Wire__Message *message) {
    if (!requests_take(session, message))
        session_refuse(session, "the coordinator, muster " MUSTER_VERSION
                                ", does not know that request; upgrade it");
    else if (session->requests.length == 1)
        g_queue_push_tail(&session->server->askers, session);
}

static void take_from_agent(struct session *session, const Wire__Message *message) {
    /* It may be waiting to be admitted, or have been hung up on. */
    struct host *host = session_host(session);
    if (!host)
        return;
    reports_take(session, host, message);
    if (message->body_case == WIRE__MESSAGE__BODY_FINDINGS)
        diagnostics_take_findings(&session->server->diagnostics, host, message->findings);
    else if (message->body_case == WIRE__MESSAGE__BODY_RANK_STACK)
        stacks_take(&session->server->gatherings, message->rank_stack);
}

static void on_message(const Wire__Message *message, void *self) {
    struct session *session = self;
    bool is_from_standby = message->body_case == WIRE__MESSAGE__BODY_COPY_LOGS;
    if (!leadership_holds(session->pool->options->leadership) ||
        (session->server->ignores_callers && !is_from_standby))
        return;
    if (session->connection)
        take_from_agent(session, message);
    else if (session->is_closing || session->follower.is_refused || !may_ask(session, message))
        return;
    else if (message->body_case == WIRE__MESSAGE__BODY_FAREWELL)
        take_farewell(session, message->farewell);
    else if (message->body_case == WIRE__MESSAGE__BODY_HELLO)
        hello_take(session, message->hello);
    else if (message->body_case == WIRE__MESSAGE__BODY_ROLE_REQUEST)
        tell_role(session);
    else if (is_from_standby)
        feed_standby(session, message->copy_logs);
    else if (!message->greeting)
        session_refuse(session, "the command names no version; upgrade it");
    else if (message->body_case == WIRE__MESSAGE__BODY_EXAMINE)
        diagnostics_start(&session->server->diagnostics, session, message->examine);
    else if (message->body_case == WIRE__MESSAGE__BODY_STACK_REQUEST)
        stacks_gather(&session->server->gatherings, session, message->stack_request);
    else
        take_request(session, message);
}

static void on_ready(void *self) {
    struct session *session = self;
    capacity_end_handshake(&session->server->capacity, &session->caller);
}

static void on_transfer(void *self) {
    struct session *session = self;
    const struct pool *pool = session->pool;
    const struct identity *caller = link_identity(session->link);
    if (leadership_holds(pool->options->leadership) && !session->server->ignores_callers &&
        !pool->options->key_is_guessable &&
        tokens_check(pool->tokens, caller, &(struct muster_error){0}) == 0)
        code_store_serve(pool->code, link_take_connection(session->link),
                         caller->role == ROLE_USER ? caller->name : NULL);
    close_session(session);
}

static void on_flushed(void *self) {
    struct session *session = self;
    if ((session->is_closing || session->follower.is_refused) && session->requests.length == 0)
        close_session(session);
    else
        follower_feed(&session->follower);
}

static void on_end(enum link_end end, const char *why, void *self) {
    struct session *session = self;
    if (link_end_is_mismatch(end))
        log_throttled(&session->server->strangers, "hung up: %s", why);
    close_session(session);
}

static void on_handshake_deadline(evutil_socket_t fd, short what, void *self) {
    struct server *server = self;
    struct capacity *capacity = &server->capacity;
    while (capacity_handshake_deadline(capacity) <= clock_now_ms()) {
        struct session *oldest = ((struct caller *)capacity->handshakes.head->data)->context;
        log_throttled(&server->slow_handshakes,
                      "hung up on %s: more than the limit of %u callers have yet to prove the "
                      "token, and it was the slowest",
                      link_peer_address(oldest->link).text, capacity->handshakes_max);
        close_session(oldest);
    }
    timer_at(server->handshake_deadline, capacity_handshake_deadline(capacity));
}

static bool peer_has_left(int fd) {
    return poll(&(struct pollfd){fd, POLLRDHUP, 0}, 1, 0) > 0;
}

static const struct link_handlers handlers = {
    on_ready, on_message, on_flushed, on_end, MESSAGE_MAX_BYTES, reports_prefetch, on_transfer};

static struct session *add_session(struct server *server) {
    struct session *session = g_new(struct session, 1);
    *session = (struct session){server->pool, .server = server, .list_link.data = session,
                                .caller.context = session};
    g_queue_push_tail_link(&server->sessions, &session->list_link);
    return session;
}

void server_adopt_link(struct server *server, struct link *link) {
    struct session *session = add_session(server);
    session->link = link;
    link_hand_over(link, &handlers, session);
}

static void open_session(int fd, const struct sockaddr *peer, void *self) {
    /* Under overload, handshakes with those who gave up would keep the rest waiting for ever. */
    if (peer_has_left(fd)) {
        close(fd);
        return;
    }
    struct server *server = self;
    struct session *session = add_session(server);
    session->link = link_accept(server->pool->base, server->key, fd, &handlers, session);
    int64_t pause_ms = capacity_add(&server->capacity, &session->caller, clock_now_ms());
    if (pause_ms > 0)
        listener_hold(server->listener, pause_ms);
    timer_at(server->handshake_deadline, capacity_handshake_deadline(&server->capacity));
}

struct server *server_new(struct pool *pool, int fd) {
    const struct leadership *leadership = pool->options->leadership;
    struct server *server = g_new(struct server, 1);
    *server = (struct server){
        pool,
        leadership ? leadership->key : link_key_new(pool->options->token),
        .relay = {pool->base, pool->core, open_session, server},
        .capacity = capacity_for(descriptor_limit()),
        .handshake_deadline = evtimer_new(pool->base, on_handshake_deadline, server),
    };
    server->listener = pool->options->is_transient
                           ? listener_new(pool->base, fd, store_relay_accept, &server->relay)
                           : listener_new(pool->base, fd, open_session, server);
    listener_reserve(server->listener, RESERVED_DESCRIPTORS);
    return server;
}

void server_free(struct server *server) {
    if (!server)
        return;
    listener_free(server->listener);
    /* Those that wait for a name go first, or they would be given it. */
    for (GList *at = server->sessions.head, *next; at; at = next) {
        struct session *session = at->data;
        next = at->next;
        if (session->connection && session->connection->hello)
            close_session(session);
    }
    while (server->sessions.head)
        close_session(server->sessions.head->data);
    event_free(server->handshake_deadline);
    if (!server->pool->options->leadership)
        link_key_free(server->key);
    g_free(server);
}

bool server_has_callers(const struct server *server) {
    return server && server->sessions.length > 0;
}

void server_ignore_callers(struct server *server) {
    server->ignores_callers = true;
}

bool server_finish_log_feeds(struct server *server) {
    bool are_over = true;
    for (GList *at = server->pool->log_feeds.head; at; at = at->next) {
        log_feed_finish(at->data);
        are_over &= log_feed_is_over(at->data);
    }
    return are_over;
}

void server_read_pending(struct server *server) {
    link_read_batch(server->key);
}

static void refuse_agent(struct session *session, const struct action *action) {
    struct server *server = session->server;
    if (action->refusal != REFUSAL_JOB)
        log_throttled(action->refusal == REFUSAL_POOL_IS_FULL ? &server->excess_hosts
                                                              : &server->namesakes,
                      "refused %s: %s", link_peer_address(session->link).text, action->text);
    if (action->refusal == REFUSAL_NAME_NOT_FREE_YET)
        session_put_off(session, action->text);
    else
        session_refuse(session, action->text);
}

void server_send_order(const struct action *action, const GList *next) {
    orders_prefetch(next);
    struct session *session = action->connection->context;
    if (!session)
        return;
    if (action->kind == ACTION_WELCOME)
        hello_welcome(session, action);
    else if (action->kind == ACTION_REFUSE)
        refuse_agent(session, action);
    else if (action->kind == ACTION_DISCONNECT)
        close_session(session);
    else
        orders_send(session, action);
}

void server_flush_orders(struct server *server) {
    link_flush_batch(server->key);
}

void server_note_link_test(struct server *server, const struct action *action) {
    diagnostics_conclude(&server->diagnostics, action->link_order.id);
}

void server_note_rejection(struct server *server, const struct action *action) {
    for (GList *at = server->askers.head; at; at = at->next)
        requests_note_rejection(at->data, action);
}

/* Whoever has revoked their own token still gets the reply. An agent is not waited for, since its
 * reports would count meanwhile. */
static void cut_off(struct session *session, const char *why) {
    follower_stop(&session->follower);
    if (session->requests.length > 0) {
        session->is_closing = true;
    } else if (!session->connection) {
        session_refuse(session, why);
    } else {
        Wire__Refusal refusal = WIRE__REFUSAL__INIT;
        refusal.reason = (char *)why;
        link_send_now(session->link, &refusal.base);
        close_session(session);
    }
}

static void apply_token_changes(struct server *server) {
    struct tokens *tokens = server->pool->tokens;
    server->tokens_version = tokens->version;
    for (GList *at = server->sessions.head, *next; at; at = next) {
        struct session *session = at->data;
        const struct identity *holder = link_identity(session->link);
        struct muster_error err;
        next = at->next;
        if (holder && tokens_check(tokens, holder, &err) < 0)
            cut_off(session, err.message);
        else if (session_host(session) && !session->hello)
            link_send(session->link, &tokens_keys(tokens)->base);
    }
}

void server_answer_requests(struct server *server) {
    if (server->tokens_version != server->pool->tokens->version)
        apply_token_changes(server);
    for (GList *at = server->askers.head, *next; at; at = next) {
        struct session *session = at->data;
        next = at->next;
        requests_answer(session);
        if (session->requests.length == 0)
            g_queue_delete_link(&server->askers, at);
    }
}
