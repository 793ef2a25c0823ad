/* Finds which of several coordinators leads. It asks all at once, and stays linked to those that
 * stand by, which speak up when they are elected. So a leader that has frozen or vanished is left
 * as soon as it has a successor, and not after a time-out. It keeps to one pool for as long as any
 * coordinator of that answers. */
#pragma once

#include <stdint.h>

#include "proto/link.h"

struct leader_search;

/* Both are called from the loop, and may free the search. */
struct leader_observer {
    /* The first that is found, and then each later one. */
    void (*on_found)(const struct endpoint *leader, void *context);
    /* All have been asked, and none leads. The search goes on. */
    void (*on_none)(enum link_end end, const char *cause, void *context);
};

struct leader_search *leader_search_new(struct event_base *base, struct link_key *key,
                                        const struct endpoint_list *coordinators,
                                        const struct leader_observer *observer, void *context);
/* Accepts NULL. */
void leader_search_free(struct leader_search *search);

/* The link on which the leader that was found has said so, if that is still open, or NULL. It saves
 * a handshake, of which a takeover would otherwise need one for each host. It is ready. */
struct link *leader_search_take_link(struct leader_search *search,
                                     const struct link_handlers *handlers, void *context);
/* The one that was found is of no use, and is asked again after the pause. Without one, this does
 * nothing. */
void leader_search_resume(struct leader_search *search, int64_t pause_ms);
/* Why none has been found so far. It is LINK_END_NO_LEADER if any coordinator has answered. */
enum link_end leader_search_explain(const struct leader_search *search, struct muster_error *ret);
