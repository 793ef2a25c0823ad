/* What link.c and link_batch.c share. */
#pragma once

#include <openssl/sha.h>
#include <openssl/ssl.h>

#include "proto/inbox.h"
#include "proto/link.h"
#include "proto/socket_bio.h"

#define BATCH_LINKS 64

struct link_key {
    SSL_CTX *tls;
    BIO_METHOD *transport;
    unsigned char secret[SHA256_DIGEST_LENGTH];
    /* For the next link that is dialled. It grows with each time-out: an overloaded coordinator
     * would otherwise reach each caller just as that gives up, and so admit none. */
    int64_t patience_ms;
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

void link_on_socket(evutil_socket_t fd, short what, void *self);
/* Whether all that was held back has gone. If not, it has seen to the rest. */
bool link_release_held(struct link *link);

/* Reads at once, or later in the same turn of the loop. */
void link_on_readable(evutil_socket_t fd, short what, void *self);
void link_leave_batches(struct link *link);
