/* evhttp has no limit on connections, and tells of one only with its first request. */
#include "common/door.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/listener.h>
#include <glib.h>

#include "common/listener.h"
#include "common/process.h"

#define DESCRIPTORS_SPARED 32

struct door {
    struct door_limits limits;
    struct evconnlistener *listener;
    struct event *adopt;
    struct bufferevent *newcomer;
    GQueue connections; /* The longest unused first. */
    struct evhttp_connection *spared;
};

static void on_closed(struct evhttp_connection *connection, void *self) {
    struct door *door = self;
    g_queue_remove(&door->connections, connection);
    if (door->spared == connection)
        door->spared = NULL;
}

static void close_longest_unused(struct door *door) {
    guint position = g_queue_peek_head(&door->connections) == door->spared;
    evhttp_connection_free(g_queue_pop_nth(&door->connections, position));
}

/* By now evhttp has made the connection, and given it to its callbacks as their context. */
static void adopt_newcomer(evutil_socket_t fd, short what, void *self) {
    struct door *door = self;
    void *connection = NULL;
    bufferevent_getcb(door->newcomer, NULL, NULL, NULL, &connection);
    bufferevent_decref(g_steal_pointer(&door->newcomer));
    if (connection) {
        evhttp_connection_set_closecb(connection, on_closed, door);
        g_queue_push_tail(&door->connections, connection);
    }
    struct muster_error err;
    if (door->connections.length > door->limits.connections ||
        (door->connections.length > 1 && descriptors_check(DESCRIPTORS_SPARED, &err) < 0))
        close_longest_unused(door);
    evconnlistener_enable(door->listener);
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
    struct door *door = self;
    door->newcomer = bufferevent_socket_new(base, -1, 0);
    bufferevent_setwatermark(door->newcomer, EV_READ, 0, door->limits.unread_bytes);
    evbuffer_add_cb(bufferevent_get_input(door->newcomer), on_input, door->newcomer);
    bufferevent_incref(door->newcomer);
    evconnlistener_disable(door->listener);
    event_active(door->adopt, EV_TIMEOUT, 0);
    return door->newcomer;
}

struct door *door_new(struct event_base *base, struct evhttp *server, int fd,
                      struct door_limits limits) {
    struct door *door = g_new0(struct door, 1);
    door->limits = limits;
    door->adopt = evtimer_new(base, adopt_newcomer, door);
    door->listener =
        evconnlistener_new(base, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, fd);
    listener_guard(door->listener);
    evhttp_set_bevcb(server, let_in, door);
    evhttp_bind_listener(server, door->listener);
    return door;
}

void door_free(struct door *door) {
    if (!door)
        return;
    if (door->newcomer)
        bufferevent_decref(door->newcomer);
    listener_unguard(door->listener);
    event_free(door->adopt);
    g_queue_clear(&door->connections);
    g_free(door);
}

void door_note_use(struct door *door, struct evhttp_connection *connection) {
    if (g_queue_remove(&door->connections, connection))
        g_queue_push_tail(&door->connections, connection);
}

void door_spare(struct door *door, struct evhttp_connection *connection) {
    door->spared = connection;
}
