/* Dials again after a failure, with back-off and jitter. */
#pragma once

#include <stdint.h>

#include "proto/link.h"

/* The pauses alone, for a caller that blocks. The bounds may be changed at any time. */
struct backoff {
    int64_t first_ms, longest_ms;
    int64_t last_ms; /* Before jitter; 0 until the first failure. */
};

/* Between half and all of a pause that doubles from first_ms up to longest_ms. */
int64_t backoff_next_ms(struct backoff *backoff);
void backoff_reset(struct backoff *backoff);

/* The owner fills in the first part, and keeps it in place from redial_start to redial_clear. */
struct redial {
    struct link_key *key;
    struct endpoint endpoint;
    const struct link_handlers *handlers;
    void *context;
    struct backoff backoff; /* For the owner to reset, once the peer has proved of use. */

    struct link *link; /* NULL between attempts. */
    struct event_base *base;
    struct event *timer;
    struct leader_search *search; /* Among several endpoints. It sets `endpoint`, */
    bool has_new_leader;          /* which has yet to be dialled. */
    bool is_hung_up;
};

/* Dials at once. */
void redial_start(struct redial *redial, struct event_base *base);
/* The same, for whichever of these leads. `on_end` is also called when none does, and when another
 * has taken over. */
void redial_start_among(struct redial *redial, struct event_base *base,
                        const struct endpoint_list *coordinators);
/* The one address has proved to be a standby's. It now dials the leader that this names. */
void redial_follow_standby(struct redial *redial);
/* Frees the link, if there is one, and dials after the next pause. Handlers may call it. */
void redial_again(struct redial *redial);
/* Frees the link, and dials no more until redial_again. Handlers may call it. */
void redial_hang_up(struct redial *redial);
/* The key stays the owner's. */
void redial_clear(struct redial *redial);
