#include "store/server.h"

#include <errno.h>
#include <netinet/in.h>

#include "common/address.h"
#include "os/listener.h"
#include "os/log.h"
#include "os/net/caller.h"
#include "os/process.h"
#include "store/conversation.h"
#include "store/inquiry.h"

#define CONNECTIONS_MAX 131072
#define DESCRIPTORS_SPARED 1024
#define DESCRIPTORS_NEVER_TAKEN 32
#define READ_SIZE (64 << 10)
#define SPARE_REPLIES_MAX (1 << 20)

/* An idle connection owns no buffers: it borrows the server's for the length of its turn. */
struct connection {
    struct store_server *server;
    GQueue *group; /* The server's `silent` or `speaking`. */
    GList link;
    int fd;
    struct sockaddr_in6 peer; /* Or a sockaddr_in. */
    struct event *event;
    bool is_sending; /* It reads nothing until its replies are out. */
    /* Until it is admitted, nothing that it has sent is read. */
    bool is_admitted, needs_voucher;
    struct inquiry *inquiry;
    struct conversation conversation;
    struct replies *unsent;
    size_t buffer_bytes;
};

struct store_server {
    struct event_base *base;
    int listen_fd;
    struct listener *listener;
    struct allow_list *allowed, *guests;
    uid_t user;
    struct vouching vouching;
    struct inquiries *inquiries; /* NULL unless it takes vouchers. */
    struct store_limits limits;
    struct table *table;
    struct bundles *bundles;
    GQueue silent, speaking; /* Oldest first. */
    size_t buffer_bytes;
    struct log_throttle refusals, bad_input, shortages;
    struct replies *spare_replies;
    uint8_t *input;
};

struct store_limits store_default_limits(void) {
    size_t usable = descriptor_limit() - MIN(descriptor_limit() / 4, DESCRIPTORS_SPARED);
    return (struct store_limits){
        .data_bytes = (size_t)4 << 30,
        .buffer_bytes = (size_t)1 << 30,
        .connections = MIN(usable, CONNECTIONS_MAX),
        .bundle_bytes = (size_t)256 << 20,
    };
}

/* A child between fork and exec has copies of our descriptors, so close alone may not hang up. */
static void hang_up(int fd) {
    shutdown(fd, SHUT_RDWR);
    close(fd);
}

static void connection_free(struct connection *connection) {
    connection->server->buffer_bytes -= connection->buffer_bytes;
    g_queue_unlink(connection->group, &connection->link);
    event_free(connection->event);
    g_clear_pointer(&connection->inquiry, inquiry_cancel);
    if (connection->fd >= 0)
        hang_up(connection->fd);
    conversation_finish(&connection->conversation);
    replies_free(connection->unsent);
    g_free(connection);
}

static void connection_drop(struct connection *connection, struct log_throttle *throttle,
                            const char *reason) {
    log_throttled(throttle, "store: dropped a connection from %s: %s",
                  address_format((struct sockaddr *)&connection->peer).text, reason);
    connection_free(connection);
}

static void connection_join(struct connection *connection, GQueue *group) {
    if (connection->group)
        g_queue_unlink(connection->group, &connection->link);
    connection->group = group;
    g_queue_push_tail_link(group, &connection->link);
}

static void on_ready(evutil_socket_t fd, short what, void *self);

static void connection_set_sending(struct connection *connection, bool is_sending) {
    if (connection->is_sending == is_sending)
        return;
    connection->is_sending = is_sending;
    event_del(connection->event);
    event_assign(connection->event, connection->server->base, connection->fd,
                 is_sending ? EV_WRITE | EV_PERSIST : EV_READ | EV_PERSIST, on_ready, connection);
    event_add(connection->event, NULL);
}

static struct replies *connection_replies(struct connection *connection) {
    if (!connection->unsent)
        connection->unsent = g_steal_pointer(&connection->server->spare_replies) ?: replies_new();
    return connection->unsent;
}

/* A failed send is no reason to stop reading: a client that has gone may have left writes. */
static void connection_send(struct connection *connection) {
    struct store_server *server = connection->server;
    bool is_worth_keeping = replies_memory_used(connection->unsent) <= SPARE_REPLIES_MAX;
    if (replies_send(connection->unsent, connection->fd) == -EAGAIN)
        return;
    if (is_worth_keeping && !server->spare_replies)
        server->spare_replies = g_steal_pointer(&connection->unsent);
    else
        g_clear_pointer(&connection->unsent, replies_free);
}

static void connection_count_buffers(struct connection *connection) {
    size_t bytes = conversation_memory_used(&connection->conversation) +
                   (connection->unsent ? replies_memory_used(connection->unsent) : 0);
    connection->server->buffer_bytes += bytes - connection->buffer_bytes;
    connection->buffer_bytes = bytes;
}

/* The one who asked last is often innocent, so the largest holder goes. */
static void enforce_buffer_limit(struct store_server *server) {
    while (server->buffer_bytes > server->limits.buffer_bytes) {
        struct connection *largest = NULL;
        const GQueue *groups[] = {&server->silent, &server->speaking};
        for (size_t i = 0; i < G_N_ELEMENTS(groups); i++)
            for (const GList *link = groups[i]->head; link; link = link->next) {
                struct connection *connection = link->data;
                if (!largest || connection->buffer_bytes > largest->buffer_bytes)
                    largest = connection;
            }
        g_assert(largest);
        connection_drop(largest, &server->shortages,
                        "unfinished requests and unread replies fill the store's buffers, and it "
                        "had the most");
    }
}

/* One turn: at most one batch of replies and one send. Any connection may be gone afterwards. */
static void connection_serve(struct connection *connection, struct c10d_bytes input) {
    struct store_server *server = connection->server;
    struct muster_error err;
    int r =
        conversation_feed(&connection->conversation, input, connection_replies(connection), &err);
    connection_send(connection);
    if (r < 0) {
        connection_drop(connection, r == -ENOMEM ? &server->shortages : &server->bad_input,
                        err.message);
        return;
    }
    if (connection->group == &server->silent && connection->conversation.has_spoken)
        connection_join(connection, &server->speaking);
    connection_set_sending(connection, connection->unsent || r == CONVERSATION_NEEDS_ROOM);
    connection_count_buffers(connection);
    enforce_buffer_limit(server);
}

static void serve_woken(struct store_server *server) {
    for (struct waiter *waiter; (waiter = table_take_woken(server->table));) {
        struct connection *connection =
            (void *)((char *)waiter - offsetof(struct connection, conversation.waiter));
        conversation_wake(&connection->conversation, connection_replies(connection));
        connection_serve(connection, (struct c10d_bytes){server->input, 0});
    }
}

static void on_answer(void *self, const char *refusal) {
    struct connection *connection = self;
    connection->inquiry = NULL;
    if (!refusal) {
        event_add(connection->event, NULL);
        return;
    }
    log_throttled(&connection->server->refusals,
                  "store: refused a connection from %s, since %s; to admit every user of its "
                  "host, name that in --store-allow",
                  address_format((struct sockaddr *)&connection->peer).text, refusal);
    connection_free(connection);
}

static bool is_guest(struct store_server *server, const struct socket_end *caller) {
    return server->guests && allow_list_admits(server->guests, &caller->address);
}

static void inquire(struct connection *connection, const struct vouch_note *ends) {
    struct store_server *server = connection->server;
    if (!server->vouching.is_required || is_guest(server, &ends->caller))
        return;
    event_del(connection->event);
    if (socket_end_is_here(&ends->caller))
        on_answer(connection,
                  caller_owner(&ends->caller, &ends->dialled, server->user) == CALLER_TRUSTED
                      ? NULL
                      : "it is another user's");
    else
        connection->inquiry = inquiry_begin(server->inquiries, ends, connection);
}

/* One step towards admission, by what it has sent first. The connection may be gone afterwards. */
static void examine(struct connection *connection) {
    struct store_server *server = connection->server;
    struct socket_end peer = socket_end_of((struct sockaddr *)&connection->peer);
    struct vouch_note note = {0};
    ssize_t size = recv(connection->fd, &note, sizeof note, MSG_PEEK);
    bool is_note = size == sizeof note;
    if (size < 0 && errno == EAGAIN)
        return;
    if (size <= 0) {
        connection_free(connection);
    } else if (is_note && note.kind == VOUCH_HELLO &&
               memcmp(&note.key, &server->vouching.key, sizeof note.key) == 0) {
        int fd = g_steal_fd(&connection->fd);
        connection_free(connection);
        recv(fd, &note, sizeof note, 0);
        inquiries_add_agent(server->inquiries, fd, &peer);
    } else if (connection->needs_voucher) {
        connection->needs_voucher = false;
        inquire(connection, &(struct vouch_note){.caller = peer});
    } else if (is_note && note.kind == VOUCH_RELAYED) {
        recv(connection->fd, &note, sizeof note, 0);
        connection->peer = (struct sockaddr_in6){AF_INET6, .sin6_addr = note.caller.address};
        inquire(connection, &note);
    } else {
        connection->is_admitted = true;
    }
}

static void on_ready(evutil_socket_t fd, short what, void *self) {
    struct connection *connection = self;
    struct store_server *server = connection->server;
    if (!connection->is_admitted) {
        examine(connection);
        return;
    }
    ssize_t size = connection->is_sending ? 0 : recv(fd, server->input, READ_SIZE, 0);
    if (size > 0 || connection->is_sending)
        connection_serve(connection, (struct c10d_bytes){server->input, size});
    else if (size == 0 || errno != EAGAIN)
        connection_free(connection);
    serve_woken(server);
}

/* Silence is no fault, since a PyTorch 2.1 client may send nothing until it is first used. But a
 * silent connection gives way when there is no room. */
static bool make_room(struct store_server *server) {
    if (server->silent.length + server->speaking.length < server->limits.connections)
        return true;
    struct connection *oldest = g_queue_peek_head(&server->silent);
    if (oldest)
        connection_drop(oldest, &server->shortages, "it sent no request, and its place is needed");
    return oldest != NULL;
}

static bool may_connect(struct store_server *server, int fd, const struct sockaddr *peer) {
    struct socket_end caller = socket_end_of(peer);
    if (is_guest(server, &caller))
        return true;
    if (!allow_list_admits(server->allowed, &caller.address)) {
        log_throttled(&server->refusals,
                      "store: refused a connection from %s; if that host belongs to the job, "
                      "admit it with --store-allow",
                      address_format(peer).text);
        return false;
    }
    if (!caller_is_trusted(fd, peer, server->user)) {
        log_throttled(&server->refusals,
                      "store: refused a connection from %s that is another user's, or was closed "
                      "at once; to admit every user of this host, name it in --store-allow",
                      address_format(peer).text);
        return false;
    }
    return true;
}

static bool admit(struct store_server *server, int fd, const struct sockaddr *peer) {
    if (!may_connect(server, fd, peer))
        return false;
    if (!make_room(server)) {
        log_throttled(&server->shortages,
                      "store: refused a connection from %s because %zu are open; raise the limit "
                      "on descriptors (ulimit -n, or LimitNOFILE)",
                      address_format(peer).text, server->limits.connections);
        return false;
    }
    return true;
}

/* may_connect has judged those of this machine. gVisor shows them only by their address. */
static bool is_from_elsewhere(int fd, const struct sockaddr *peer) {
    struct socket_end own = socket_own_end(fd), caller = socket_end_of(peer);
    return !IN6_ARE_ADDR_EQUAL(&own.address, &caller.address) && !socket_end_is_here(&caller);
}

static void on_accept(int fd, const struct sockaddr *peer, void *self) {
    struct store_server *server = self;
    if (!admit(server, fd, peer)) {
        hang_up(fd);
        return;
    }
    struct connection *connection = g_new(struct connection, 1);
    *connection = (struct connection){
        .server = server,
        .link.data = connection,
        .fd = fd,
        .event = event_new(server->base, fd, EV_READ | EV_PERSIST, on_ready, connection),
        .is_admitted = !server->inquiries,
        .needs_voucher = server->inquiries && is_from_elsewhere(fd, peer),
        .conversation = {server->table, server->bundles},
    };
    memcpy(&connection->peer, peer,
           peer->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6));
    connection_join(connection, &server->silent);
    if (event_add(connection->event, NULL) < 0)
        connection_drop(connection, &server->shortages, "the kernel cannot watch another socket");
}

struct store_server *store_server_new(struct event_base *base, int listen_fd,
                                      struct allow_list *allowed, struct allow_list *guests,
                                      struct store_limits limits) {
    /* Connections inherit this, so those of a host that vanished do not stay for ever. */
    setsockopt(listen_fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    struct store_server *server = g_new(struct store_server, 1);
    *server = (struct store_server){
        .base = base,
        .listen_fd = listen_fd,
        .listener = listener_new(base, listen_fd, on_accept, server),
        .allowed = allowed,
        .guests = guests,
        .limits = limits,
        .table = table_new(limits.data_bytes),
        .bundles = bundles_new(limits.bundle_bytes),
        .input = g_malloc(READ_SIZE),
    };
    /* An agent may have several stores, and ranks besides. */
    listener_reserve(server->listener, MIN(descriptor_limit() / 16, DESCRIPTORS_NEVER_TAKEN));
    return server;
}

void store_server_admit_user(struct store_server *server, uid_t user) {
    server->user = user;
}

void store_server_take_vouchers(struct store_server *server, const struct vouching *vouching) {
    server->vouching = *vouching;
    server->inquiries = inquiries_new(server->base, on_answer);
}

void store_server_free(struct store_server *server) {
    if (!server)
        return;
    shutdown(server->listen_fd, SHUT_RDWR); /* As in hang_up. */
    listener_free(server->listener);
    while (server->speaking.head)
        connection_free(server->speaking.head->data);
    while (server->silent.head)
        connection_free(server->silent.head->data);
    inquiries_free(server->inquiries);
    replies_free(server->spare_replies);
    bundles_free(server->bundles);
    table_free(server->table);
    allow_list_free(server->allowed);
    allow_list_free(server->guests);
    g_free(server->input);
    g_free(server);
}
