/* Messages over TLS 1.3. Both ends prove that they hold the token, which is the pre-shared key. */
#pragma once

#include <event2/event.h>
#include <stdbool.h>

#include "common/address.h"
#include "proto/link/identity.h"
#include "proto/link_end.h"
#include "proto/message.h"

#define LINK_PURPOSE "muster"

struct link_key;
struct link;
struct ssl_st;

/* All are called from the loop, or by link_read_batch, and any may free the link. */
struct link_handlers {
    void (*on_ready)(void *context); /* The token is proven. Optional. */
    void (*on_message)(const Wire__Message *message, void *context);
    void (*on_flushed)(void *context); /* All that was sent has gone to the kernel. Optional. */
    /* `cause` is one line, without a remedy. Nothing follows; the owner frees the link. */
    void (*on_end)(enum link_end end, const char *cause, void *context);
    size_t max_message_bytes;
    void (*prefetch)(void *context); /* A hint that a message is about to come. Optional. */
    /* In place of on_ready, for a caller that has come for a bulk transfer. The owner frees the
     * link, perhaps after link_take_connection. Without this handler, the link ends. */
    void (*on_transfer)(void *context);
};

/* It serves one event_base. Free it after its links, and before that base. */
struct link_key *link_key_new(const char *token);
void link_key_free(struct link_key *key);

/* Takes over `fd`. */
struct link *link_accept(struct event_base *base, struct link_key *key, int fd,
                         const struct link_handlers *handlers, void *context);
/* Tries each address of the endpoint once. Never blocks, not even on DNS. */
struct link *link_dial(struct event_base *base, struct link_key *key,
                       const struct endpoint *endpoint, const struct link_handlers *handlers,
                       void *context);
/* Gives one that is ready to a new owner, who gets no on_ready. Handlers may call it. */
void link_hand_over(struct link *link, const struct link_handlers *handlers, void *context);
/* In on_transfer. The session and its socket are then the caller's, for bulk_adopt. */
struct ssl_st *link_take_connection(struct link *link);
void link_free(struct link *link);

/* Only once it is ready. */
void link_send(struct link *link, const ProtobufCMessage *body);
/* The same without waiting for the loop's turn, if nothing is queued; on_flushed may then not
 * follow. */
void link_send_now(struct link *link, const ProtobufCMessage *body);
/* The same, and cheaper when each of many links gets one message. It leaves when its key's batch
 * is full or is flushed, which must be before the loop's next turn. */
void link_send_batched(struct link *link, const ProtobufCMessage *body);
void link_flush_batch(struct link_key *key);
/* In a busy turn of the loop, some accepted links are read only after the timers. A timer that
 * judges their silence calls this first, which calls their handlers. Not for use in a handler. */
void link_read_batch(struct link_key *key);
/* The frames that wait to be sent. Whole frames may be appended. */
struct evbuffer *link_outgoing(struct link *link);
/* A hint that it is about to be used. */
void link_prefetch(const struct link *link);
/* Of an accepted link: whose token it has proven, which may have been revoked. NULL until it is
 * ready. */
const struct identity *link_identity(const struct link *link);
struct address_text link_local_address(const struct link *link);
struct address_text link_peer_address(const struct link *link);
