/* proto/link.h and os/listener.h. Real frames arrive in order, late, or with the rest of their
 * connection not at all. There is no TLS. */
#include "proto/link.h"

#include "os/listener.h"
#include "proto/frame.h"
#include "tests/sim/seams/seams.h"

#define DIAL_TIMEOUT_MS (5 * SECOND_MS)

enum { PACKET_CONNECT, PACKET_READY, PACKET_MESSAGE, PACKET_END };

struct link {
    struct tcp_connection *connection;
    struct link *peer;
    struct event_base *loop; /* NULL until it has been accepted. */
    const struct link_handlers *handlers;
    void *context;
    struct pipe incoming;
    struct evbuffer *outgoing;
    struct event *flush;
    struct alarm deadline;
    bool has_ended, is_freed;
};

struct tcp_connection {
    struct machine *machine; /* NULL for an operator, who is on the head node. */
    struct standby *standby; /* That is dialled, if there are any. */
    bool is_for_leader;      /* Its caller would have looked for that, and takes no other. */
    struct link dialled, accepted;
    bool is_broken;
};

struct listener {
    struct event_base *loop;
    listener_accept_fn *on_accept;
    void *context;
};

static struct listener *listening;
static struct link *accepting;

void links_begin(void) {
    listening = NULL;
}

static struct listener **port_of(struct standby *standby) {
    return standby ? &standby->listener : &listening;
}

struct listener *listener_new(struct event_base *base, int fd, listener_accept_fn *on_accept,
                              void *context) {
    return *port_of(base->standby) =
               g_memdup2(&(struct listener){base, on_accept, context}, sizeof *listening);
}

void listener_reserve(struct listener *listener, unsigned descriptors) {
}

void listener_hold(struct listener *listener, int64_t delay_ms) {
}

void listener_free(struct listener *listener) {
    if (listener)
        g_clear_pointer(port_of(listener->loop->standby), g_free);
}

static void transmit(struct link *link, struct packet packet) {
    const struct machine *machine = link->connection->machine;
    if (link->connection->is_broken || world.is_over)
        g_clear_pointer(&packet.body, message_free);
    else if (machine && is_before(machine->slow_until_ms))
        pipe_send(&link->peer->incoming, roll_duration(3 * SECOND_MS), packet);
    else
        pipe_send(&link->peer->incoming, roll(0, machine ? (int)world.latency_ms : 1), packet);
}

static void transmit_message(struct link *link, Wire__Message *message) {
    struct machine *machine = link->connection->machine;
    bool is_dialled = link == &link->connection->dialled;
    const char *caller = link->connection->dialled.loop->name;
    if (engine.is_tracing)
        wire_trace(link->loop->name, is_dialled ? "coordinator" : caller, message);
    if (machine)
        (is_dialled ? wire_check_report : wire_check_order)(machine, message);
    transmit(link, (struct packet){PACKET_MESSAGE, .body = message, .release = message_free});
}

static void transmit_frames(struct link *link) {
    size_t size = evbuffer_get_length(link->outgoing);
    const uint8_t *frames = evbuffer_pullup(link->outgoing, -1);
    for (size_t at = 0; at < size && !link->loop->is_killed && !link->has_ended;) {
        size_t length = frame_body_length(frames + at);
        Wire__Message *message =
            wire__message__unpack(NULL, length, frames + at + FRAME_HEADER_BYTES);
        g_assert(message);
        transmit_message(link, message);
        at += FRAME_HEADER_BYTES + length;
    }
    evbuffer_drain(link->outgoing, size);
}

static void on_flush(evutil_socket_t fd, short what, void *self) {
    struct link *link = self;
    if (evbuffer_get_length(link->outgoing) == 0)
        return;
    transmit_frames(link);
    if (link->handlers->on_flushed && !link->has_ended)
        link->handlers->on_flushed(link->context);
}

static void end(struct link *link, enum link_end how) {
    link->has_ended = true;
    alarm_stop(&link->deadline);
    loop_enter(link->loop);
    link->handlers->on_end(how, "the connection has ended", link->context);
}

static void on_deadline(void *self) {
    end(self, LINK_END_UNREACHABLE);
}

static void take_caller(struct link *link) {
    const struct tcp_connection *connection = link->connection;
    const struct listener *listener = *port_of(connection->standby);
    if (!listener || (connection->is_for_leader &&
                      (connection->standby != world.head.standby || !world.head.coordinator))) {
        transmit(link, (struct packet){PACKET_END});
        return;
    }
    accepting = link;
    loop_enter(listener->loop);
    listener->on_accept(-1, &(struct sockaddr){AF_INET}, listener->context);
}

static void on_packet(void *self, const struct packet *packet) {
    struct link *link = self;
    bool is_dialled = link == &link->connection->dialled;
    if (packet->kind == PACKET_CONNECT)
        take_caller(link);
    if (packet->kind == PACKET_CONNECT || !link->loop || link->has_ended || link->is_freed)
        return;
    loop_enter(link->loop);
    if (packet->kind == PACKET_END) {
        end(link, link->deadline.is_set ? LINK_END_UNREACHABLE : LINK_END_BROKEN);
    } else if (packet->kind == PACKET_MESSAGE) {
        if (is_dialled && link->connection->machine)
            wire_note_arrival(link->connection->machine, packet->body);
        else if (link->connection->machine)
            wire_note_report_arrival(link->connection->machine, packet->body);
        link->handlers->on_message(packet->body, link->context);
    } else {
        alarm_stop(&link->deadline);
        if (is_dialled)
            transmit(link, (struct packet){PACKET_READY});
        if (link->handlers->on_ready)
            link->handlers->on_ready(link->context);
    }
}

static struct link *open_end(struct link *link, struct event_base *loop,
                             const struct link_handlers *handlers, void *context) {
    link->loop = loop;
    link->handlers = handlers;
    link->context = context;
    link->outgoing = evbuffer_new();
    link->flush = evtimer_new(loop, on_flush, link);
    link->deadline = (struct alarm){on_deadline, link, loop->actor};
    alarm_after(&link->deadline, DIAL_TIMEOUT_MS + roll(0, DIAL_TIMEOUT_MS));
    return link;
}

struct link *link_accept(struct event_base *base, struct link_key *key, int fd,
                         const struct link_handlers *handlers, void *context) {
    transmit(accepting, (struct packet){PACKET_READY});
    return open_end(accepting, base, handlers, context);
}

struct link *link_dial(struct event_base *base, struct link_key *key,
                       const struct endpoint *endpoint, const struct link_handlers *handlers,
                       void *context) {
    struct tcp_connection *connection = engine_alloc(sizeof *connection);
    struct link *near = &connection->dialled, *far = &connection->accepted;
    struct machine *machine = connection->machine = base->machine;
    *near = (struct link){connection, far};
    *far = (struct link){connection, near};
    pipe_init(&near->incoming, base->actor, on_packet, near);
    struct standby *standby = connection->standby =
        world.standby_count ? standby_at(endpoint) : NULL;
    connection->is_for_leader = standby && !endpoint;
    pipe_init(&far->incoming, standby ? &standby->actor : &world.head.actor, on_packet, far);
    if (machine && standby)
        near->incoming.also_blocked_until_ms = far->incoming.also_blocked_until_ms =
            &standby->agents_cut_until_ms;
    if (machine) {
        near->incoming.blocked_until_ms = &machine->deaf_until_ms;
        far->incoming.blocked_until_ms = &machine->mute_until_ms;
        machine->connection = connection;
    }
    transmit(near, (struct packet){PACKET_CONNECT});
    return open_end(near, base, handlers, context);
}

void connection_break(struct tcp_connection *connection) {
    struct link *ends[] = {&connection->dialled, &connection->accepted};
    for (size_t i = 0; i < G_N_ELEMENTS(ends) && !connection->is_broken; i++) {
        pipe_empty(&ends[i]->incoming);
        pipe_send(&ends[i]->incoming, roll_duration(3 * SECOND_MS), (struct packet){PACKET_END});
    }
    connection->is_broken = true;
}

void link_free(struct link *link) {
    if (!link)
        return;
    g_assert(!link->is_freed);
    link->is_freed = true;
    alarm_stop(&link->deadline);
    event_free(link->flush);
    evbuffer_free(link->outgoing);
    /* A process that dies with bytes unread resets its connection. */
    if (link->loop->is_killed && !world.is_over && chance(50))
        connection_break(link->connection);
    transmit(link, (struct packet){PACKET_END});
}

void link_hand_over(struct link *link, const struct link_handlers *handlers, void *context) {
    link->handlers = handlers;
    link->context = context;
    if (link->connection->machine && link == &link->connection->dialled)
        link->connection->machine->connection = link->connection;
}

struct evbuffer *link_outgoing(struct link *link) {
    g_assert(!link->is_freed);
    event_active(link->flush, EV_TIMEOUT, 0);
    return link->outgoing;
}

void link_send(struct link *link, const ProtobufCMessage *body) {
    message_write(link_outgoing(link), body);
}

void link_send_now(struct link *link, const ProtobufCMessage *body) {
    g_assert(!link->is_freed);
    bool is_queued = evbuffer_get_length(link->outgoing) > 0;
    message_write(link->outgoing, body);
    if (!is_queued)
        transmit_frames(link);
}

void link_send_batched(struct link *link, const ProtobufCMessage *body) {
    link_send_now(link, body);
}

static struct address_text address_of(const struct link *link) {
    const struct machine *machine =
        link == &link->connection->dialled ? link->connection->machine : NULL;
    struct address_text address;
    g_strlcpy(address.text, machine ? machine->address : "192.0.2.100", sizeof address.text);
    return address;
}

const struct identity *link_identity(const struct link *link) {
    return &pool_identity;
}

struct address_text link_local_address(const struct link *link) {
    return address_of(link);
}

struct address_text link_peer_address(const struct link *link) {
    return address_of(link->peer);
}

struct ssl_st *link_take_connection(struct link *link) {
    g_assert_not_reached();
}

struct link_key *link_key_new(const char *token) {
    return g_malloc(1);
}

void link_key_free(struct link_key *key) {
    g_free(key);
}

void link_flush_batch(struct link_key *key) {
}

void link_read_batch(struct link_key *key) {
}

void link_prefetch(const struct link *link) {
}
