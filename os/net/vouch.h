/* Only its own host can tell whose a connection to a store is. So that host's agent dials the store
 * too, and answers its questions. These notes are all that the two say. */
#pragma once

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <stdint.h>

#include "os/net/caller.h"

/* No request of a store begins with one of these. */
enum vouch_kind {
    VOUCH_HELLO = 0xf0, /* From an agent, with the key. */
    VOUCH_RELAYED,      /* From a relay, with its caller's ends, ahead of what that caller sends. */
    VOUCH_QUESTION,
    VOUCH_YES, /* These two repeat the question. An agent of another host says neither. */
    VOUCH_NO,
};

/* A secret of one generation's agents. */
struct vouch_key {
    uint8_t bytes[32];
};

struct vouch_note {
    uint8_t kind;
    uint8_t is_from_agents_address; /* As the store sees the two. */
    uint16_t unused;
    uint32_t id;
    union {
        struct vouch_key key;
        struct {
            struct socket_end caller, dialled; /* The second has no port if it is the store. */
        };
    };
};

/* False unless a whole note has come. */
static inline bool vouch_take(struct bufferevent *line, struct vouch_note *ret) {
    return evbuffer_get_length(bufferevent_get_input(line)) >= sizeof *ret &&
           bufferevent_read(line, ret, sizeof *ret) > 0;
}
