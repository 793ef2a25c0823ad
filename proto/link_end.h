/* Why a link ended, and what the user who dialled it can do about that. */
#pragma once

#include <stdbool.h>

#include "common/error.h"

enum link_end {
    LINK_END_NO_ADDRESS,  /* The name could not be looked up. */
    LINK_END_UNREACHABLE, /* No connection was made, and not because it was refused. */
    LINK_END_NO_LISTENER,
    LINK_END_NO_ANSWER, /* The handshake timed out. */
    LINK_END_HUNG_UP,   /* Before its first byte, as a proxy does that has nothing behind it. */
    LINK_END_WRONG_TOKEN,
    LINK_END_NONSENSE,    /* The peer does not speak this protocol. */
    LINK_END_BAD_MESSAGE, /* It has the token, but sent a frame that is too large or no message. */
    LINK_END_BROKEN,
    LINK_END_NO_LEADER, /* The coordinators that answer all stand by. */
};

/* Whether the peer is the wrong one, rather than away. */
bool link_end_is_mismatch(enum link_end end);

/* A front end's advice, in terms of its own flags, or NULL. */
typedef const char *link_remedy_fn(enum link_end end);
/* That of muster's own commands. */
link_remedy_fn link_end_remedy;

/* "cause; remedy", or the cause alone. */
struct muster_error link_end_explain(enum link_end end, const char *cause, link_remedy_fn *remedy);
