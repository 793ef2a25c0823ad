/* evhttp has no limit on connections, and tells of one only with its first request. */
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/listener.h>

#include "common/listener.h"
#include "common/process.h"
#include "coordinator/http/internal.h"

/* Beyond this the longest unused is closed, so onlookers cannot take the agents' descriptors. */
#define CONNECTIONS_MAX 64
#define DESCRIPTORS_SPARED 32
#define UNREAD_MAX_BYTES (32 << 10)

struct door {
    struct evconnlistener *listener;
    struct event *adopt;
    struct bufferevent *newcomer;
    GQueue connections; /* The longest unused first. */
};

static void on_closed(struct evhttp_connection *connection, void *self) {
    g_queue_remove(&((struct door *)self)->connections, connection);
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
    if (door->connections.length > CONNECTIONS_MAX ||
        (door->connections.length > 1 && descriptors_check(DESCRIPTORS_SPARED, &err) < 0))
        evhttp_connection_free(g_queue_pop_head(&door->connections));
    evconnlistener_enable(door->listener);
}

/* While a buffer is full, libevent calls its reader without pause, and sees no timeout or close. */
static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *stream) {
    if (evbuffer_get_length(input) >= UNREAD_MAX_BYTES)
        bufferevent_trigger_event(stream, BEV_EVENT_READING | BEV_EVENT_ERROR,
                                  BEV_TRIG_DEFER_CALLBACKS);
}

static struct bufferevent *let_in(struct event_base *base, void *self) {
    struct door *door = self;
    door->newcomer = bufferevent_socket_new(base, -1, 0);
    bufferevent_setwatermark(door->newcomer, EV_READ, 0, UNREAD_MAX_BYTES);
    evbuffer_add_cb(bufferevent_get_input(door->newcomer), on_input, door->newcomer);
    bufferevent_incref(door->newcomer);
    evconnlistener_disable(door->listener);
    event_active(door->adopt, EV_TIMEOUT, 0);
    return door->newcomer;
}

struct door *door_new(struct event_base *base, struct evhttp *server, int fd) {
    struct door *door = g_new0(struct door, 1);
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
