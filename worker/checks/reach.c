#include "worker/checks/reach.h"

#include <errno.h>
#include <glib.h>
#include <inttypes.h>

#include "os/cleanup.h"
#include "os/clock.h"
#include "os/listener.h"
#include "os/socket.h"
#include "store/allow.h"

#define GREETING_BYTES 128

struct reach_listener {
    struct listener *socket;
    uint64_t mark;
    char **store_allow;
};

struct reach_call {
    Wire__Probe *probe;
    int fd; /* Or the negative errno with which dialling failed. */
    struct event *answer;
    void (*done)(void *context);
    void *context;
};

static bool store_allows(char **entries, const struct sockaddr *peer) {
    struct muster_error err;
    struct allow_list *list = NULL;
    struct socket_end caller = socket_end_of(peer);
    bool allows = entries && allow_list_parse(entries, &list, &err) == 0 &&
                  allow_list_admits(list, &caller.address);
    allow_list_free(list);
    return allows;
}

/* "MARK IS_ALLOWED SOURCE" */
static void greet(int fd, const struct sockaddr *peer, void *self) {
    const struct reach_listener *listener = self;
    g_autofree char *line =
        g_strdup_printf("%016" PRIx64 " %d %s", listener->mark,
                        store_allows(listener->store_allow, peer), address_format(peer).text);
    send(fd, line, strlen(line), MSG_NOSIGNAL);
    close(fd);
}

struct reach_listener *reach_listen(struct event_base *base, const char *address, uint64_t mark,
                                    char **store_allow, uint16_t *ret_port,
                                    struct muster_error *err) {
    struct endpoint endpoint;
    struct address_text numeric;
    int fd = address_normalize(address, &numeric)
                 ? endpoint_listen_as(numeric.text, &endpoint, err)
                 : muster_error_set(err, -EINVAL, "its address is not numeric");
    if (fd < 0)
        return NULL;
    struct reach_listener *listener = g_new(struct reach_listener, 1);
    *listener = (struct reach_listener){listener_new(base, fd, greet, listener), mark, store_allow};
    *ret_port = endpoint.port;
    return listener;
}

void reach_listener_free(struct reach_listener *listener) {
    if (listener)
        listener_free(listener->socket);
    g_free(listener);
}

static bool take_greeting(Wire__Probe *probe, const char *line) {
    g_autofree char *mark = g_strdup_printf("%016" PRIx64, probe->mark);
    g_auto(GStrv) words = g_strsplit(line, " ", 3);
    struct address_text source;
    if (g_strv_length(words) != 3 || !g_str_equal(words[0], mark) ||
        !address_normalize(words[2], &source))
        return false;
    probe->source_is_allowed = g_str_equal(words[1], "1");
    probe->source = strdup(source.text);
    return true;
}

/* A connection that failed is readable too, and recv gives the cause. */
static const char *read_answer(const struct reach_call *call, bool is_readable) {
    char line[GREETING_BYTES] = "";
    if (call->fd < 0 || !is_readable)
        return g_strerror(call->fd < 0 ? -call->fd : ETIMEDOUT);
    if (recv(call->fd, line, sizeof line - 1, 0) < 0)
        return g_strerror(errno);
    return take_greeting(call->probe, line) ? "" : "something else answers there";
}

static void on_answer(evutil_socket_t fd, short what, void *self) {
    struct reach_call *call = self;
    call->probe->error = strdup(read_answer(call, what & EV_READ));
    call->done(call->context);
}

/* Returns a socket that is connecting. */
static int dial(const Wire__Probe *probe) {
    struct muster_error err;
    struct address_text address;
    struct endpoint endpoint = {.port = (uint16_t)probe->port};
    struct addrinfo *found = NULL;
    if (!address_normalize(probe->address, &address))
        return -EINVAL;
    g_strlcpy(endpoint.host, address.text, sizeof endpoint.host);
    if (endpoint_resolve(&endpoint, &found, &err) < 0)
        return -EINVAL;
    MUSTER_AUTOCLOSE int fd =
        socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int cause = fd < 0 || connect(fd, found->ai_addr, found->ai_addrlen) < 0 ? errno : EINPROGRESS;
    freeaddrinfo(found);
    return cause == EINPROGRESS ? g_steal_fd(&fd) : -cause;
}

struct reach_call *reach_dial(struct event_base *base, Wire__Probe *probe, int64_t timeout_ms,
                              void (*done)(void *context), void *context) {
    struct reach_call *call = g_new(struct reach_call, 1);
    int fd = dial(probe);
    struct event *answer = event_new(base, MAX(fd, -1), fd < 0 ? 0 : EV_READ, on_answer, call);
    *call = (struct reach_call){probe, fd, answer, done, context};
    timer_after(answer, fd < 0 ? 0 : timeout_ms);
    return call;
}

void reach_call_free(void *self) {
    struct reach_call *call = self;
    event_free(call->answer);
    muster_close(&call->fd);
    g_free(call);
}
