/* Cuts a stream of frames into messages. It holds memory only while a frame is incomplete. */
#pragma once

#include <stdbool.h>

#include "proto/message.h"

struct inbox {
    GByteArray *incomplete;
};

/* The message lasts until this returns. It returns false if it has cleared or freed the inbox. */
typedef bool inbox_reader(const Wire__Message *message, void *context);

/* Hands each message that `bytes` complete to the reader. Returns -EMSGSIZE for a frame that is
 * longer than max_bytes, -EBADMSG for one that is no message, or else 0. */
int inbox_take(struct inbox *inbox, const uint8_t *bytes, size_t size, size_t max_bytes,
               inbox_reader *reader, void *context);
void inbox_clear(struct inbox *inbox);
