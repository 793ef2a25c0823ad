/* evhttp has no limit on connections, and tells of one only with its first request. */
#include "os/http/limiter.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/listener.h>
#include <glib.h>

#include "os/listener.h"
#include "os/net/caller.h"
#include "os/process.h"

#define DESCRIPTORS_SPARED 32

struct http_limiter {
    struct http_limits limits;
    struct evconnlistener *listener;
    struct event *adopt;
    struct bufferevent *newcomer;
    GQueue connections; /* The longest unused first. */
    struct evhttp_connection *spared;
    void (*before_close)(struct evhttp_connection *connection, void *context);
    void *context;
};

static void on_closed(struct evhttp_connection *connection, void *self) {
    struct http_limiter *limiter = self;
    g_queue_remove(&limiter->connections, connection);
    if (limiter->spared == connection)
        limiter->spared = NULL;
    if (limiter->before_close)
        limiter->before_close(connection, limiter->context);
}

static void close_longest_unused(struct http_limiter *limiter) {
    guint position = g_queue_peek_head(&limiter->connections) == limiter->spared;
    evhttp_connection_free(g_queue_pop_nth(&limiter->connections, position));
}

static bool is_trusted(struct evhttp_connection *connection, uid_t user) {
    return caller_is_trusted(bufferevent_getfd(evhttp_connection_get_bufferevent(connection)),
                             evhttp_connection_get_addr(connection), user);
}

/* By now evhttp has made the connection, and given it to its callbacks as their context. */
static void adopt_newcomer(evutil_socket_t fd, short what, void *self) {
    struct http_limiter *limiter = self;
    void *connection = NULL;
    bufferevent_getcb(limiter->newcomer, NULL, NULL, NULL, &connection);
    bufferevent_decref(g_steal_pointer(&limiter->newcomer));
    if (connection && limiter->limits.is_private && !is_trusted(connection, limiter->limits.user)) {
        evhttp_connection_free(connection);
    } else if (connection) {
        evhttp_connection_set_closecb(connection, on_closed, limiter);
        g_queue_push_tail(&limiter->connections, connection);
    }
    struct muster_error err;
    if (limiter->connections.length > limiter->limits.connections ||
        (limiter->connections.length > 1 && descriptors_check(DESCRIPTORS_SPARED, &err) < 0))
        close_longest_unused(limiter);
    evconnlistener_enable(limiter->listener);
}

/* While a buffer is full, libevent calls its reader without pause, and sees no timeout or close. */
static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *stream) {
    size_t most;
    bufferevent_getwatermark(stream, EV_READ, NULL, &most);
    if (evbuffer_get_length(input) >= most)
        bufferevent_trigger_event(stream, BEV_EVENT_READING | BEV_EVENT_ERROR,
                                  BEV_TRIG_DEFER_CALLBACKS);
}

static struct bufferevent *let_in(struct event_base *base, void *self) {
    struct http_limiter *limiter = self;
    limiter->newcomer = bufferevent_socket_new(base, -1, 0);
    bufferevent_setwatermark(limiter->newcomer, EV_READ, 0, limiter->limits.unread_bytes);
    evbuffer_add_cb(bufferevent_get_input(limiter->newcomer), on_input, limiter->newcomer);
    bufferevent_incref(limiter->newcomer);
    evconnlistener_disable(limiter->listener);
    event_active(limiter->adopt, EV_TIMEOUT, 0);
    return limiter->newcomer;
}

struct http_limiter *http_limiter_new(struct event_base *base, struct evhttp *server, int fd,
                                      struct http_limits limits) {
    struct http_limiter *limiter = g_new0(struct http_limiter, 1);
    limiter->limits = limits;
    limiter->adopt = evtimer_new(base, adopt_newcomer, limiter);
    limiter->listener =
        evconnlistener_new(base, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, fd);
    listener_guard(limiter->listener);
    evhttp_set_bevcb(server, let_in, limiter);
    evhttp_bind_listener(server, limiter->listener);
    return limiter;
}

void http_limiter_free(struct http_limiter *limiter) {
    if (!limiter)
        return;
    if (limiter->newcomer)
        bufferevent_decref(limiter->newcomer);
    listener_unguard(limiter->listener);
    event_free(limiter->adopt);
    g_queue_clear(&limiter->connections);
    g_free(limiter);
}

void http_limiter_observe(struct http_limiter *limiter,
                          void (*before_close)(struct evhttp_connection *connection, void *context),
                          void *context) {
    limiter->before_close = before_close;
    limiter->context = context;
}

void http_limiter_note_use(struct http_limiter *limiter, struct evhttp_connection *connection) {
    if (g_queue_remove(&limiter->connections, connection))
        g_queue_push_tail(&limiter->connections, connection);
}

void http_limiter_spare(struct http_limiter *limiter, struct evhttp_connection *connection) {
    limiter->spared = connection;
}
