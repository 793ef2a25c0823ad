/* Messages in and out of buffers. A "body" is any message type that wire.Message can hold. */
#pragma once

#include <event2/buffer.h>
#include <glib.h>

#include "proto/muster.pb-c.h"

/* Raised only for a change that an older peer could not safely ignore. */
#define PROTOCOL_VERSION 1
#define DEFAULT_PORT 29300
/* The largest frame that the coordinator or an agent takes. */
#define MESSAGE_MAX_BYTES (4 << 20)
/* In a JobReport's folded_pids. */
#define FOLDED_RANKS_MAX 256
/* In Keys, and in a History. */
#define REVOCATIONS_KEPT 256

/* It borrows the body. */
Wire__Message message_wrap(const ProtobufCMessage *body);
/* A message that is given this type is sized and packed as if it had no other field. */
ProtobufCMessageDescriptor message_narrow_type(const ProtobufCMessageDescriptor *type,
                                               const ProtobufCFieldDescriptor *field);
/* Of the whole frame. */
size_t message_size(const ProtobufCMessage *body);
void message_pack(const ProtobufCMessage *body, uint8_t *out);
void message_write(struct evbuffer *out, const ProtobufCMessage *body);

/* A deep copy of any message. Release it with message_free, which accepts NULL. */
void *message_copy(const ProtobufCMessage *message);
void message_free(void *message);

/* A NULL-terminated copy of a repeated string field. */
char **message_strings(char *const *items, size_t count);

/* protobuf has "" where the rest of muster has NULL. */
static inline char *null_if_empty(char *text) {
    return *text ? text : NULL;
}

static inline char *empty_if_null(const char *text) {
    return (char *)(text ?: "");
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Wire__Message, message_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Wire__JobSpec, message_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Wire__Reply, message_free)
