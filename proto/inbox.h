/* Cuts a stream of frames into messages. It holds memory only while a frame is incomplete. */
#pragma once

#include <glib.h>
#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

struct inbox {
    GByteArray *incomplete;
};

/* The message lasts until this returns. Returning false drops the rest of the bytes, and the inbox
 * is not touched again, so it may have been freed. `frame_bytes` includes the header. */
typedef bool inbox_reader(const void *message, size_t frame_bytes, void *context);

/* Hands the reader each message of that type that `bytes` complete. Returns -EMSGSIZE for a frame
 * that is longer than max_bytes, -EBADMSG for one that is no message, or else 0. */
int inbox_take(struct inbox *inbox, const ProtobufCMessageDescriptor *type, const uint8_t *bytes,
               size_t size, size_t max_bytes, inbox_reader *reader, void *context);
void inbox_clear(struct inbox *inbox);
