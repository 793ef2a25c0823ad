#include "store/voucher.h"

#include <errno.h>
#include <event2/bufferevent.h>
#include <glib.h>

#include "os/clock.h"
#include "os/socket.h"

struct voucher {
    struct event_base *base;
    struct addrinfo *store;
    uid_t user;
    struct vouch_note hello;
    struct bufferevent *line; /* NULL while it has none. */
    struct event *redial;
};

/* 0 if the caller is on another host. One that a gateway has renamed may be on this one. */
static enum vouch_kind answer(int fd, uid_t user, const struct vouch_note *question) {
    struct socket_end own = socket_own_end(fd), store = socket_peer_end(fd);
    const struct socket_end *dialled = question->dialled.port ? &question->dialled : &store;
    if (!socket_end_is_here(&question->caller)) {
        if (!question->is_from_agents_address)
            return 0;
        return caller_may_be_other_user(question->caller.port, dialled, user) ? VOUCH_NO
                                                                              : VOUCH_YES;
    }
    if (caller_owner(&own, &store, user) == CALLER_NOT_FOUND)
        return VOUCH_YES; /* This kernel does not tell. */
    return caller_owner(&question->caller, dialled, user) == CALLER_TRUSTED ? VOUCH_YES : VOUCH_NO;
}

static void on_questions(struct bufferevent *line, void *self) {
    const struct voucher *voucher = self;
    for (struct vouch_note note; vouch_take(line, &note);)
        if ((note.kind = answer(bufferevent_getfd(line), voucher->user, &note)))
            bufferevent_write(line, &note, sizeof note);
}

static void on_event(struct bufferevent *line, short what, void *self) {
    struct voucher *voucher = self;
    if (what & BEV_EVENT_CONNECTED)
        return;
    bool is_store_closed = what & BEV_EVENT_ERROR && errno == ECONNREFUSED;
    g_clear_pointer(&voucher->line, bufferevent_free);
    if (!is_store_closed)
        timer_after(voucher->redial, SECOND_MS);
}

static void dial(evutil_socket_t fd, short what, void *self) {
    struct voucher *voucher = self;
    const struct addrinfo *store = voucher->store;
    fd = socket(store->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct bufferevent *line = bufferevent_socket_new(voucher->base, fd, BEV_OPT_CLOSE_ON_FREE);
    if (fd < 0 || bufferevent_socket_connect(line, store->ai_addr, (int)store->ai_addrlen) < 0) {
        bufferevent_free(line);
        timer_after(voucher->redial, SECOND_MS);
        return;
    }
    socket_keep_alive(fd); /* A firewall forgets an idle line, and ranks may call hours later. */
    bufferevent_setcb(line, on_questions, NULL, on_event, voucher);
    bufferevent_write(line, &voucher->hello, sizeof voucher->hello);
    bufferevent_enable(line, EV_READ);
    voucher->line = line;
}

struct voucher *voucher_new(struct event_base *base, const char *address, uint16_t port, uid_t user,
                            const struct vouch_key *key) {
    struct endpoint endpoint = {.port = port};
    g_strlcpy(endpoint.host, address, sizeof endpoint.host);
    struct addrinfo *store = NULL;
    if (endpoint_resolve(&endpoint, &store, &(struct muster_error){0}) < 0)
        return NULL;
    struct socket_end end = socket_end_of(store->ai_addr);
    if (socket_end_is_here(&end)) {
        freeaddrinfo(store);
        return NULL;
    }
    struct voucher *voucher = g_new0(struct voucher, 1);
    voucher->base = base;
    voucher->store = store;
    voucher->user = user;
    voucher->hello.kind = VOUCH_HELLO;
    voucher->hello.key = *key;
    voucher->redial = evtimer_new(base, dial, voucher);
    dial(-1, 0, voucher);
    return voucher;
}

void voucher_free(struct voucher *voucher) {
    if (!voucher)
        return;
    g_clear_pointer(&voucher->line, bufferevent_free);
    event_free(voucher->redial);
    freeaddrinfo(voucher->store);
    g_free(voucher);
}
