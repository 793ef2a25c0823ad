#include "proto/link.h"

#include <errno.h>
#include <openssl/err.h>

#include "common/prefetch.h"
#include "os/background.h"
#include "os/cleanup.h"
#include "os/clock.h"
#include "os/socket.h"
#include "proto/inbox.h"
#include "proto/link/socket_bio.h"
#include "proto/tls.h"

#define CONNECT_MS (5 * SECOND_MS)
#define HANDSHAKE_MS (10 * SECOND_MS)
#define LONGEST_HANDSHAKE_MS (80 * SECOND_MS)
#define RECORD_BYTES SSL3_RT_MAX_PLAIN_LENGTH
/* Then other links get their turn. */
#define RECORDS_PER_TURN 16
#define BATCH_LINKS 64
/* With fewer events than this due, reading in batches gains nothing. */
#define BUSY_EVENTS 8

struct link_key {
    SSL_CTX *tls;
    BIO_METHOD *transport;
    /* For the next link that is dialled. It grows with each time-out: an overloaded coordinator
     * would otherwise reach each caller just as that gives up, and so admit none. */
    int64_t handshake_ms;
    struct link *batch[BATCH_LINKS]; /* Each holds a record back. */
    size_t batch_size;
    struct link *unread[BATCH_LINKS]; /* NULL for one that has been freed. */
    size_t unread_count;
    struct event *reading; /* For the last batch of a turn, which is seldom full. */
};

/* What each message needs comes first, to share two cache lines. */
struct link {
    const struct link_handlers *handlers;
    void *context;
    SSL *tls;
    BIO *transport; /* `tls` owns it. */
    struct inbox incoming;
    bool is_dialled, is_ready, has_ended;
    bool is_dispatching, is_freed;
    bool is_sending; /* `writable` is on its way. */
    struct bio_socket socket;
    struct link_key *key;

    struct event_base *base;
    struct event *waiting; /* For the connection, its first byte, a deadline or its next turn. */
    struct event *readable, *writable;
    struct evbuffer *outgoing;
    struct address_text peer; /* For messages. */

    struct background *lookup;
    struct addrinfo *addresses;
    const struct addrinfo *next_address;
    enum link_end dial_end;
    struct muster_error dial_error;
};

struct lookup {
    struct link *link;
    struct endpoint endpoint;
    struct addrinfo *addresses;
    struct muster_error err;
};

static void on_socket(evutil_socket_t fd, short what, void *self);
static void on_readable(evutil_socket_t fd, short what, void *self);
static void leave_batches(struct link *link);

struct link_key *link_key_new(const char *token) {
    struct link_key *key = g_new0(struct link_key, 1);
    key->tls = tls_context_new(token, LINK_PURPOSE);
    tls_context_accept_transfers(key->tls);
    tls_context_accept_named(key->tls);
    SSL_CTX_set_mode(key->tls, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_ENABLE_PARTIAL_WRITE |
                                   SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_read_ahead(key->tls, true);
    key->transport = socket_bio_method_new();
    key->handshake_ms = HANDSHAKE_MS;
    return key;
}

void link_key_free(struct link_key *key) {
    if (!key)
        return;
    g_clear_pointer(&key->reading, event_free);
    SSL_CTX_free(key->tls);
    BIO_meth_free(key->transport);
    g_free(key);
}

static void shut_down(struct link *link) {
    leave_batches(link);
    g_clear_pointer(&link->lookup, background_abandon);
    g_clear_pointer(&link->addresses, freeaddrinfo);
    g_clear_pointer(&link->waiting, event_free);
    g_clear_pointer(&link->readable, event_free);
    g_clear_pointer(&link->writable, event_free);
    inbox_clear(&link->incoming);
    g_clear_pointer(&link->outgoing, evbuffer_free);
    g_clear_pointer(&link->tls, SSL_free);
    bio_socket_close(&link->socket);
}

void link_free(struct link *link) {
    if (!link)
        return;
    shut_down(link);
    if (link->is_dispatching)
        link->is_freed = true;
    else
        g_free(link);
}

MUSTER_PRINTF(3) static void end(struct link *link, enum link_end how, const char *format, ...) {
    va_list args;
    va_start(args, format);
    g_autofree char *cause = g_strdup_vprintf(format, args);
    va_end(args);
    g_clear_pointer(&link->waiting, event_free);
    link->has_ended = true;
    if (link->tls) {
        event_del(link->readable);
        event_del(link->writable);
    }
    link->handlers->on_end(how, cause, link->context);
}

static void wait_for(struct link *link, int fd, short what, event_callback_fn then,
                     int64_t timeout_ms) {
    g_clear_pointer(&link->waiting, event_free);
    link->waiting = event_new(link->base, fd, what, then, link);
    timer_after(link->waiting, timeout_ms);
}

static void end_closed(struct link *link) {
    ERR_clear_error();
    end(link, LINK_END_BROKEN, "the connection to %s closed", link->peer.text);
}

static void await_room(struct link *link) {
    link->is_sending = true;
    event_add(link->writable, NULL);
}

/* After a call that did not succeed: whether that is only for now. */
static bool can_retry(struct link *link, int result) {
    int cause = SSL_get_error(link->tls, result);
    if (cause == SSL_ERROR_WANT_WRITE)
        await_room(link);
    return cause == SSL_ERROR_WANT_READ || cause == SSL_ERROR_WANT_WRITE;
}

static bool pass_on(const void *message, size_t frame_bytes, void *self) {
    struct link *link = self;
    link->handlers->on_message(message, link->context);
    return !link->is_freed;
}

static void dispatch(struct link *link, const uint8_t *bytes, size_t size) {
    int r = inbox_take(&link->incoming, &wire__message__descriptor, bytes, size,
                       link->handlers->max_message_bytes, pass_on, link);
    if (r == -EMSGSIZE)
        end(link, LINK_END_BAD_MESSAGE, "%s sent a message larger than the limit of %zu MiB",
            link->peer.text, link->handlers->max_message_bytes >> 20);
    else if (r < 0)
        end(link, LINK_END_BAD_MESSAGE, "%s sent bytes that are not a valid message",
            link->peer.text);
}

static bool is_open(const struct link *link) {
    return !link->is_freed && !link->has_ended;
}

/* What OpenSSL has read ahead does not make the socket readable again. */
static void receive(struct link *link) {
    for (int i = 0; i < RECORDS_PER_TURN; i++) {
        uint8_t record[RECORD_BYTES];
        int size = SSL_read(link->tls, record, sizeof record);
        if (size <= 0) {
            if (!can_retry(link, size))
                end_closed(link);
            return;
        }
        dispatch(link, record, size);
        if (!is_open(link) || !(link->socket.fetched || SSL_has_pending(link->tls)))
            return;
    }
    wait_for(link, -1, 0, on_socket, 0);
}

/* Whether all that was held back has gone. If not, it has seen to the rest. A peer that has hung up
 * may have said why, so the end is left for receive to find. */
static bool release_held(struct link *link) {
    int r = bio_socket_release(&link->socket);
    if (r == -EAGAIN)
        await_room(link);
    else if (r < 0)
        shutdown(link->socket.fd, SHUT_RD);
    return r == 0;
}

static void send_outgoing(struct link *link) {
    if (!release_held(link) || evbuffer_get_length(link->outgoing) == 0)
        return;
    link->is_sending = true;
    for (size_t size; (size = MIN(evbuffer_get_length(link->outgoing), RECORD_BYTES));) {
        int sent = SSL_write(link->tls, evbuffer_pullup(link->outgoing, (int)size), (int)size);
        if (sent <= 0) {
            if (!can_retry(link, sent))
                shutdown(link->socket.fd, SHUT_RD);
            ERR_clear_error();
            return;
        }
        evbuffer_drain(link->outgoing, sent);
    }
    if (link->handlers->on_flushed)
        link->handlers->on_flushed(link->context);
    link->is_sending = false;
    /* An owner that always has more must not keep the loop from polling. */
    if (is_open(link) && evbuffer_get_length(link->outgoing) > 0)
        await_room(link);
}

/* A socket nearly always has room, and asking costs more system calls than the write itself. */
static void on_outgoing_changed(struct evbuffer *outgoing, const struct evbuffer_cb_info *change,
                                void *self) {
    struct link *link = self;
    if (change->n_added == 0 || link->is_sending || link->has_ended)
        return;
    link->is_sending = true;
    event_active(link->writable, EV_WRITE, 0);
}

static void end_handshake(struct link *link) {
    bool is_wrong_key = false, is_protocol_error = false;
    for (unsigned long code; (code = ERR_get_error());) {
        int reason = ERR_GET_LIB(code) == ERR_LIB_SSL ? ERR_GET_REASON(code) : 0;
        is_protocol_error |= reason != 0;
        is_wrong_key |= reason == SSL_R_BINDER_DOES_NOT_VERIFY ||
                        reason == SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER ||
                        reason == SSL_R_TLSV1_ALERT_DECRYPT_ERROR;
    }
    const char *peer = link->peer.text;
    if (is_wrong_key && link->is_dialled)
        end(link, LINK_END_WRONG_TOKEN, "the coordinator at %s refused our token", peer);
    else if (is_wrong_key)
        end(link, LINK_END_WRONG_TOKEN, "%s has the wrong token", peer);
    else if (is_protocol_error && link->is_dialled)
        end(link, LINK_END_NONSENSE, "what listens at %s is not a muster coordinator", peer);
    else if (is_protocol_error)
        end(link, LINK_END_NONSENSE, "%s does not speak muster's protocol", peer);
    else if (link->is_dialled && BIO_number_read(SSL_get_rbio(link->tls)) == 0)
        end(link, LINK_END_HUNG_UP, "%s hung up without answering", peer);
    else
        end(link, LINK_END_BROKEN, "%s closed the connection before proving that it has the token",
            peer);
}

static void shake_hands(struct link *link) {
    int r = SSL_do_handshake(link->tls);
    if (r <= 0) {
        if (!can_retry(link, r))
            end_handshake(link);
        return;
    }
    link->is_ready = true;
    link->key->handshake_ms = HANDSHAKE_MS;
    g_clear_pointer(&link->waiting, event_free);
    if (!tls_is_for_transfer(link->tls)) {
        if (link->handlers->on_ready)
            link->handlers->on_ready(link->context);
    } else if (link->handlers->on_transfer) {
        link->handlers->on_transfer(link->context);
    } else {
        end_closed(link);
    }
    if (is_open(link) && SSL_has_pending(link->tls))
        receive(link);
}

static void on_socket(evutil_socket_t fd, short what, void *self) {
    struct link *link = self;
    if (what & EV_WRITE)
        link->is_sending = false;
    link->is_dispatching = true;
    if (!link->is_ready)
        shake_hands(link);
    else if (what & EV_WRITE)
        send_outgoing(link);
    else
        receive(link);
    link->is_dispatching = false;
    if (link->is_freed)
        g_free(link);
}

static int64_t handshake_timeout_ms(const struct link *link) {
    return link->is_dialled ? link->key->handshake_ms : HANDSHAKE_MS;
}

static void on_handshake_timeout(evutil_socket_t fd, short what, void *self) {
    struct link *link = self;
    int64_t waited_ms = handshake_timeout_ms(link);
    if (link->is_dialled)
        link->key->handshake_ms = MIN(2 * waited_ms, LONGEST_HANDSHAKE_MS);
    end(link, LINK_END_NO_ANSWER, "%s connected, but has not answered for %s", link->peer.text,
        duration_format(waited_ms).text);
}

static void begin_handshake(struct link *link) {
    wait_for(link, -1, 0, on_handshake_timeout, handshake_timeout_ms(link));
    socket_keep_alive(link->socket.fd); /* Commands send no heartbeats. */
    link->transport = socket_bio_new(link->key->transport, &link->socket);
    link->tls = tls_new(link->key->tls, link->transport, link->is_dialled);
    link->outgoing = evbuffer_new();
    evbuffer_add_cb(link->outgoing, on_outgoing_changed, link);
    link->readable =
        event_new(link->base, link->socket.fd, EV_READ | EV_PERSIST, on_readable, link);
    link->writable = event_new(link->base, link->socket.fd, EV_WRITE, on_socket, link);
    event_add(link->readable, NULL);
    on_socket(link->socket.fd, EV_READ, link);
}

static struct link *link_new(struct event_base *base, struct link_key *key,
                             const struct link_handlers *handlers, void *context) {
    struct link *link = g_new(struct link, 1);
    *link = (struct link){handlers, context, .base = base, .key = key, .socket.fd = -1};
    return link;
}

/* A connection that says nothing costs no TLS state. */
static void on_first_byte(evutil_socket_t fd, short what, void *self) {
    if (what & EV_READ)
        begin_handshake(self);
    else
        on_handshake_timeout(fd, what, self);
}

struct link *link_accept(struct event_base *base, struct link_key *key, int fd,
                         const struct link_handlers *handlers, void *context) {
    struct link *link = link_new(base, key, handlers, context);
    link->socket.fd = fd;
    link->peer = socket_peer_address(fd);
    wait_for(link, fd, EV_READ, on_first_byte, HANDSHAKE_MS);
    return link;
}

static void note_connect_error(struct link *link, int cause) {
    link->dial_end = cause == ECONNREFUSED ? LINK_END_NO_LISTENER : LINK_END_UNREACHABLE;
    if (cause == ECONNREFUSED)
        muster_error_format(&link->dial_error, "nothing listens at %s", link->peer.text);
    else
        muster_error_format(&link->dial_error, "cannot reach %s: %s", link->peer.text,
                            g_strerror(cause));
}

static void on_connected(evutil_socket_t fd, short what, void *self);

static void connect_to_next(evutil_socket_t unused, short what, void *self) {
    struct link *link = self;
    g_clear_pointer(&link->waiting, event_free);
    while (link->next_address) {
        const struct addrinfo *address = link->next_address;
        link->next_address = address->ai_next;
        muster_close(&link->socket.fd);
        link->socket.fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        if (link->socket.fd >= 0 &&
            (connect(link->socket.fd, address->ai_addr, address->ai_addrlen) == 0 ||
             errno == EINPROGRESS)) {
            wait_for(link, link->socket.fd, EV_WRITE, on_connected, CONNECT_MS);
            return;
        }
        note_connect_error(link, errno);
    }
    end(link, link->dial_end, "%s", link->dial_error.message);
}

static void on_connected(evutil_socket_t fd, short what, void *self) {
    struct link *link = self;
    int cause = ETIMEDOUT;
    socklen_t length = sizeof cause;
    if (what & EV_WRITE)
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &cause, &length);
    if (cause == 0) {
        begin_handshake(link);
        return;
    }
    note_connect_error(link, cause);
    connect_to_next(-1, 0, link);
}

static void look_up(void *self) {
    struct lookup *lookup = self;
    endpoint_resolve(&lookup->endpoint, &lookup->addresses, &lookup->err);
}

static void on_looked_up(void *self) {
    struct lookup *lookup = self;
    struct link *link = lookup->link;
    link->lookup = NULL;
    link->dial_error = lookup->err;
    link->next_address = link->addresses = g_steal_pointer(&lookup->addresses);
    connect_to_next(-1, 0, link);
}

static void lookup_free(void *self) {
    struct lookup *lookup = self;
    g_clear_pointer(&lookup->addresses, freeaddrinfo);
    g_free(lookup);
}

struct link *link_dial(struct event_base *base, struct link_key *key,
                       const struct endpoint *endpoint, const struct link_handlers *handlers,
                       void *context) {
    static const struct background_task task = {look_up, on_looked_up, lookup_free};
    struct link *link = link_new(base, key, handlers, context);
    link->is_dialled = true;
    link->dial_end = LINK_END_NO_ADDRESS;
    link->peer = endpoint_format(endpoint);
    struct address_text numeric;
    if (address_normalize(endpoint->host, &numeric)) {
        endpoint_resolve(endpoint, &link->addresses, &link->dial_error);
        link->next_address = link->addresses;
    } else {
        struct lookup *lookup = g_new(struct lookup, 1);
        *lookup = (struct lookup){.link = link, .endpoint = *endpoint};
        link->lookup = background_start(base, &task, lookup, &link->dial_error);
    }
    if (!link->lookup)
        wait_for(link, -1, 0, connect_to_next, 0);
    return link;
}

void link_hand_over(struct link *link, const struct link_handlers *handlers, void *context) {
    link->handlers = handlers;
    link->context = context;
}

/* The caller sends no more than a record before it is answered, so no more has been read ahead. */
SSL *link_take_connection(struct link *link) {
    event_del(link->readable);
    event_del(link->writable);
    BIO *transport = BIO_new_socket(g_steal_fd(&link->socket.fd), BIO_NOCLOSE);
    SSL_set_bio(link->tls, transport, transport);
    SSL_set_read_ahead(link->tls, false);
    SSL_clear_mode(link->tls, SSL_MODE_ENABLE_PARTIAL_WRITE);
    return g_steal_pointer(&link->tls);
}

struct evbuffer *link_outgoing(struct link *link) {
    return link->outgoing;
}

void link_send(struct link *link, const ProtobufCMessage *body) {
    message_write(link_outgoing(link), body);
}

void link_send_now(struct link *link, const ProtobufCMessage *body) {
    uint8_t frame[RECORD_BYTES];
    size_t size = message_size(body);
    if (link->is_sending || link->has_ended || size > sizeof frame) {
        link_send(link, body);
        return;
    }
    message_pack(body, frame);
    int written = SSL_write(link->tls, frame, (int)size);
    size_t sent = MAX(written, 0);
    if (sent == size)
        return;
    /* OpenSSL wants the rest again, and that attempt deals with the cause. */
    ERR_clear_error();
    evbuffer_add(link->outgoing, frame + sent, size - sent);
}

const struct identity *link_identity(const struct link *link) {
    return link->is_ready ? tls_caller(link->tls) : NULL;
}

struct address_text link_local_address(const struct link *link) {
    return socket_local_address(link->socket.fd);
}

struct address_text link_peer_address(const struct link *link) {
    return socket_peer_address(link->socket.fd);
}

/* Batches serve many links in steps: the system calls for all, apart from the encryption for all.
 * Taking turns costs more, since the kernel and OpenSSL evict each other's code from the cache. */

void link_prefetch(const struct link *link) {
    prefetch(link->context, 2);
    prefetch(link->transport, 2);
    prefetch(link->tls, 4);
}

void link_send_batched(struct link *link, const ProtobufCMessage *body) {
    struct link_key *key = link->key;
    link->socket.holds_back = true;
    link_send_now(link, body);
    link->socket.holds_back = false;
    if (link->socket.held && !link->has_ended)
        key->batch[key->batch_size++] = link;
    if (key->batch_size == BATCH_LINKS)
        link_flush_batch(key);
}

void link_flush_batch(struct link_key *key) {
    for (size_t i = 0; i < key->batch_size; i++)
        release_held(key->batch[i]);
    key->batch_size = 0;
}

void link_read_batch(struct link_key *key) {
    struct link **end = key->unread + key->unread_count;
    for (struct link **at = key->unread; at < end; at++)
        if (*at)
            bio_socket_fetch(&(*at)->socket);
    for (struct link **at = key->unread; at < end; at++)
        if (*at && (*at)->handlers->prefetch)
            (*at)->handlers->prefetch((*at)->context);
    for (struct link **at = key->unread; at < end; at++) {
        if (at + 1 < end && at[1])
            link_prefetch(at[1]);
        if (*at && !(*at)->has_ended)
            on_socket(-1, EV_READ, *at);
    }
    key->unread_count = 0;
}

static void on_end_of_turn(evutil_socket_t fd, short what, void *key) {
    link_read_batch(key);
}

/* Reads at once, or later in the same turn of the loop. */
static void on_readable(evutil_socket_t fd, short what, void *self) {
    struct link *link = self;
    struct link_key *key = link->key;
    /* Whoever dials may free the key from a handler. */
    if (link->is_dialled || !link->is_ready ||
        (key->unread_count == 0 &&
         event_base_get_num_events(link->base, EVENT_BASE_COUNT_ACTIVE) < BUSY_EVENTS)) {
        on_socket(fd, what, link);
        return;
    }
    if (!key->reading)
        key->reading = evtimer_new(link->base, on_end_of_turn, key);
    if (key->unread_count == 0)
        event_active(key->reading, EV_TIMEOUT, 0);
    key->unread[key->unread_count++] = link;
    if (key->unread_count == BATCH_LINKS)
        link_read_batch(key);
}

static void leave_batches(struct link *link) {
    struct link_key *key = link->key;
    link_flush_batch(key);
    for (size_t i = 0; i < key->unread_count; i++)
        if (key->unread[i] == link)
            key->unread[i] = NULL;
}
