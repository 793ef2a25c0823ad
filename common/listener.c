#include "common/listener.h"

#include <errno.h>
#include <event2/listener.h>
#include <glib.h>
#include <netinet/tcp.h>
#include <sys/resource.h>

#include "common/clock.h"
#include "common/log.h"

#define PAUSE_MS 100

struct listener {
    struct evconnlistener *socket;
    struct event *resume;
    struct log_throttle warnings;
    listener_accept_fn *on_accept;
    void *context;
};

static void on_connection(struct evconnlistener *socket, evutil_socket_t fd, struct sockaddr *peer,
                          int length, void *self) {
    struct listener *listener = self;
    int on = 1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    listener->on_accept(fd, peer, listener->context);
}

static void on_accept_error(struct evconnlistener *socket, void *self) {
    struct listener *listener = self;
    int cause = errno;
    struct rlimit limit;
    if (cause == EMFILE && getrlimit(RLIMIT_NOFILE, &limit) == 0)
        log_throttled(&listener->warnings,
                      "connections are waiting because all %llu descriptors are in use; raise the "
                      "limit (ulimit -n, or LimitNOFILE)",
                      (unsigned long long)limit.rlim_cur);
    else
        log_throttled(&listener->warnings, "cannot accept a connection: %s", g_strerror(cause));
    evconnlistener_disable(socket);
    timer_after(listener->resume, PAUSE_MS);
}

static void on_resume(evutil_socket_t fd, short what, void *self) {
    struct listener *listener = self;
    evconnlistener_enable(listener->socket);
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

void listener_free(struct listener *listener) {
    if (!listener)
        return;
    evconnlistener_free(listener->socket);
    event_free(listener->resume);
    g_free(listener);
}
