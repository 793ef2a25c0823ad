/* One client's requests, answered in order: bytes in, replies out, and no socket. */
#pragma once

#include "common/error.h"
#include "store/replies.h"
#include "store/table.h"

/* A client that waits may send this much more before it hears back. */
#define CONVERSATION_AHEAD_MAX ((size_t)1 << 20)

/* Zero-initialised but for `table` and `bundles`. */
struct conversation {
    struct table *table;
    struct bundles *bundles;
    struct c10d_decoder decoder;
    struct waiter waiter;
    GString *held; /* Input that could not be used yet, from `held_start` on. Usually NULL. */
    size_t held_start;
    bool has_spoken; /* It has sent a whole request. */
    bool is_waiting;
};

enum { CONVERSATION_NEEDS_INPUT, CONVERSATION_NEEDS_ROOM };

/* Answers requests from what is held and then from `input`, which may be empty, and holds the rest.
 * After CONVERSATION_NEEDS_ROOM, send the replies and call again. After an error, hang up. */
int conversation_feed(struct conversation *conversation, struct c10d_bytes input,
                      struct replies *replies, struct muster_error *err);
/* For when table_take_woken has returned its waiter. Feed it afterwards. */
void conversation_wake(struct conversation *conversation, struct replies *replies);
size_t conversation_memory_used(const struct conversation *conversation);
void conversation_finish(struct conversation *conversation);
