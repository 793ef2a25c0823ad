#include "os/listener.h"

#include <errno.h>
#include <event2/listener.h>
#include <fcntl.h>
#include <glib.h>
#include <netinet/tcp.h>

#include "os/cleanup.h"
#include "os/clock.h"
#include "os/log.h"
#include "os/process.h"

#define PAUSE_MS 100
/* Were a crowd let in at once, all would time out together, and so would those already served. */
#define BATCH 32

struct listener {
    struct evconnlistener *socket;
    struct event *resume;
    struct log_throttle warnings;
    listener_accept_fn *on_accept;
    void *context;
    unsigned reserve, accepted;
};

/* Descriptors are handed out lowest first, so a number shows how many are left. */
static bool leaves_enough(const struct listener *listener, int fd) {
    return fd >= 0 && (unsigned)fd + listener->reserve < descriptor_limit();
}

void listener_hold(struct listener *listener, int64_t delay_ms) {
    evconnlistener_disable(listener->socket);
    timer_after(listener->resume, delay_ms);
}

static void warn(struct log_throttle *throttle, int cause) {
    if (cause == EMFILE)
        log_throttled(throttle,
                      "connections are waiting because all %llu descriptors are in use; raise the "
                      "limit (ulimit -n, or LimitNOFILE)",
                      descriptor_limit());
    else
        log_throttled(throttle, "cannot accept a connection: %s", g_strerror(cause));
}

static void pause_accepting(struct listener *listener, int cause) {
    warn(&listener->warnings, cause);
    listener_hold(listener, PAUSE_MS);
}

static void on_connection(struct evconnlistener *socket, evutil_socket_t fd, struct sockaddr *peer,
                          int length, void *self) {
    struct listener *listener = self;
    int on = 1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (!leaves_enough(listener, fd)) {
        pause_accepting(listener, EMFILE);
    } else if (++listener->accepted % BATCH == 0) {
        listener_hold(listener, 0);
    }
    listener->on_accept(fd, peer, listener->context);
}

static void on_accept_error(struct evconnlistener *socket, void *self) {
    pause_accepting(self, errno);
}

static void on_resume(evutil_socket_t fd, short what, void *self) {
    struct listener *listener = self;
    MUSTER_AUTOCLOSE int next = fcntl(evconnlistener_get_fd(listener->socket), F_DUPFD_CLOEXEC, 0);
    if (leaves_enough(listener, next))
        evconnlistener_enable(listener->socket);
    else
        pause_accepting(listener, EMFILE);
}

struct listener *listener_new(struct event_base *base, int fd, listener_accept_fn *on_accept,
                              void *context) {
    struct listener *listener = g_new0(struct listener, 1);
    listener->on_accept = on_accept;
    listener->context = context;
    listener->resume = evtimer_new(base, on_resume, listener);
    listener->socket = evconnlistener_new(base, on_connection, listener,
                                          LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, fd);
    evconnlistener_set_error_cb(listener->socket, on_accept_error);
    return listener;
}

void listener_reserve(struct listener *listener, unsigned descriptors) {
    listener->reserve = descriptors;
}

void listener_free(struct listener *listener) {
    if (!listener)
        return;
    evconnlistener_free(listener->socket);
    event_free(listener->resume);
    g_free(listener);
}

/* evhttp takes a socket's one context, so those that are paused are kept here. */
static GSList *paused_sockets;

static void resume_guarded(evutil_socket_t fd, short what, void *socket) {
    if (!g_slist_find(paused_sockets, socket))
        return;
    listener_unguard(socket);
    evconnlistener_enable(socket);
}

static void pause_guarded(struct evconnlistener *socket, void *server) {
    static struct log_throttle warnings;
    warn(&warnings, errno);
    evconnlistener_disable(socket);
    paused_sockets = g_slist_prepend(paused_sockets, socket);
    event_base_once(evconnlistener_get_base(socket), -1, EV_TIMEOUT, resume_guarded, socket,
                    &(struct timeval){.tv_usec = PAUSE_MS * 1000L});
}

void listener_guard(struct evconnlistener *socket) {
    evconnlistener_set_error_cb(socket, pause_guarded);
}

void listener_unguard(struct evconnlistener *socket) {
    paused_sockets = g_slist_remove_all(paused_sockets, socket);
}
