/* One host's part in a test of links: what it was asked, and what came of it. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* So every pair is tried among up to one more than this. */
#define PEERS_DIALLED 8
/* A transfer of this size shows a rate. */
#define RATE_BYTES (32 << 20)

struct link_member;

struct dial {
    struct link_member *peer;
    char *error;     /* NULL unless it has failed at every attempt. */
    bool has_failed; /* At any. */
};

/* Of the transfers in one direction. A slow peer makes one slow too, so it takes two to tell. */
struct best_rate {
    double bytes_per_second;
    const struct link_member *first_peer;
    bool has_two_peers;
};

enum link_verdict { LINK_UNJUDGED, LINK_PASSED, LINK_UNREACHABLE, LINK_SLOW };

struct link_member {
    char *name, *address;
    bool is_suspect; /* It was unreachable in an earlier test. */
    bool was_slow;
    bool is_awaited;
    bool is_silent; /* It has missed a step, so nothing that involves it counts. */

    uint16_t port; /* Of its probe. 0 if it could open none. */
    uint64_t mark;
    struct dial dials[PEERS_DIALLED];
    int dial_count;
    int failed_dials, failed_calls; /* That involve it, and that were made to it. */

    struct link_member *source; /* From which it fetches in this round. */
    struct best_rate sent, received;
    char *transfer_error; /* Why its transfer port could not be reached, or NULL. */

    enum link_verdict reach, rate;
    const struct link_member *bad_peer; /* One with which a dial failed. */
    char *fault;                        /* Completes "host b ...". */
};

static inline bool link_member_takes_part(const struct link_member *member) {
    return member->port && !member->is_silent;
}
