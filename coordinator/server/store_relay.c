#include "coordinator/server/store_relay.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <netinet/tcp.h>

#include "coordinator/core/addresses.h"
#include "coordinator/core/core.h"
#include "coordinator/server/session.h"
#include "os/net/vouch.h"
#include "os/socket.h"

#define TLS_HANDSHAKE_BYTE 0x16
#define FIRST_BYTE_SECONDS 10
#define BUFFERED_BYTES (1 << 20)

/* The generation whose ranks may be dialling from this address, or NULL. */
static const struct generation *generation_for(const struct core *core, const char *peer) {
    FOR_EACH (struct job, job, core->active) {
        if (!job->policy.ranks_are_fixed || job->phase != PHASE_RUNNING)
            continue;
        FOR_EACH (struct node, node, job->generation.nodes)
            if (g_str_equal(peer, node->address) ||
                (node->allocation && host_has_address(node->allocation->host, peer)))
                return &job->generation;
    }
    return NULL;
}

static void pass_on(struct bufferevent *from, void *to) {
    bufferevent_write_buffer(to, bufferevent_get_input(from));
    if (evbuffer_get_length(bufferevent_get_output(to)) > BUFFERED_BYTES)
        bufferevent_disable(from, EV_READ);
}

static void on_drained(struct bufferevent *to, void *from) {
    if (from)
        bufferevent_enable(from, EV_READ);
    else
        bufferevent_free(to);
}

/* A rank may exit straight after a request that has no reply, which must still arrive. */
static void on_event(struct bufferevent *ended, short what, void *other) {
    if (what & BEV_EVENT_CONNECTED)
        return;
    bufferevent_free(ended);
    if (other && evbuffer_get_length(bufferevent_get_output(other)) == 0) {
        bufferevent_free(other);
    } else if (other) {
        bufferevent_disable(other, EV_READ);
        bufferevent_setcb(other, NULL, on_drained, on_event, NULL);
    }
}

/* The store would see only the coordinator. A caller from its machine has been judged here. */
static void name_caller(struct bufferevent *store, int fd) {
    struct vouch_note note = {VOUCH_RELAYED, .caller = socket_peer_end(fd),
                              .dialled = socket_own_end(fd)};
    if (!IN6_ARE_ADDR_EQUAL(&note.caller.address, &note.dialled.address) &&
        !socket_end_is_here(&note.caller))
        bufferevent_write(store, &note, sizeof note);
}

static void carry_to_store(struct event_base *base, int fd, const struct generation *generation) {
    const struct node *leader = generation->nodes->pdata[0];
    struct endpoint store = {.port = generation->store_port};
    g_strlcpy(store.host, leader->address, sizeof store.host);
    struct muster_error unused;
    struct addrinfo *address = NULL;
    struct bufferevent *near = bufferevent_socket_new(base, fd, BEV_OPT_CLOSE_ON_FREE);
    struct bufferevent *far = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    if (endpoint_resolve(&store, &address, &unused) == 0 &&
        bufferevent_socket_connect(far, address->ai_addr, (int)address->ai_addrlen) == 0) {
        setsockopt(bufferevent_getfd(far), IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        if (generation->nodes->len > 1 && !node_cannot_vouch(leader))
            name_caller(far, fd);
        bufferevent_setcb(near, pass_on, on_drained, on_event, far);
        bufferevent_setcb(far, pass_on, on_drained, on_event, near);
        bufferevent_enable(near, EV_READ);
        bufferevent_enable(far, EV_READ);
    } else {
        bufferevent_free(near);
        bufferevent_free(far);
    }
    g_clear_pointer(&address, freeaddrinfo);
}

static void on_first_byte(evutil_socket_t fd, short what, void *self) {
    struct store_relay *relay = self;
    const struct generation *generation = generation_for(relay->core, socket_peer_address(fd).text);
    unsigned char first = TLS_HANDSHAKE_BYTE;
    recv(fd, &first, 1, MSG_PEEK | MSG_DONTWAIT);
    if (generation && first != TLS_HANDSHAKE_BYTE)
        carry_to_store(relay->base, fd, generation);
    else
        relay->accept_other(fd, NULL, relay->context);
}

void store_relay_accept(int fd, const struct sockaddr *peer, void *self) {
    struct store_relay *relay = self;
    /* The store would see only the coordinator's user. */
    if (generation_for(relay->core, address_format(peer).text) && caller_is_trusted(fd, peer, 0))
        event_base_once(relay->base, fd, EV_READ, on_first_byte, relay,
                        &(struct timeval){.tv_sec = FIRST_BYTE_SECONDS});
    else
        relay->accept_other(fd, peer, relay->context);
}
