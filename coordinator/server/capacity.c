#include "coordinator/server/capacity.h"

#include <errno.h>

#include "common/duration.h"

#define HEADROOM_MIN 32
#define HEADROOM_MAX 256

/* A handshake takes three times the memory of a link. Beyond this many, callers are let in slowly,
 * but still let in, or a few that never finish would shut out the rest. */
#define HANDSHAKES_AT_ONCE 512
#define CROWDED_ACCEPT_MS 5
/* Beyond this many, the oldest get less time. */
#define HANDSHAKES_MAX 2048
#define CROWDED_HANDSHAKE_MS (2 * SECOND_MS)

struct capacity capacity_for(unsigned long long descriptors) {
    unsigned long long headroom = CLAMP(descriptors / 16, HEADROOM_MIN, HEADROOM_MAX);
    return (struct capacity){
        .handshakes_max = MIN(descriptors / 4, HANDSHAKES_MAX),
        .descriptors = descriptors,
        .lasting_max = descriptors - MIN(headroom, descriptors / 2),
    };
}

int64_t capacity_add(struct capacity *capacity, struct caller *caller, int64_t now_ms) {
    caller->accepted_ms = now_ms;
    g_queue_push_tail(&capacity->handshakes, caller);
    caller->handshake = capacity->handshakes.tail;
    bool is_crowded =
        capacity->handshakes.length > MIN(HANDSHAKES_AT_ONCE, capacity->handshakes_max);
    return is_crowded ? CROWDED_ACCEPT_MS : 0;
}

void capacity_end_handshake(struct capacity *capacity, struct caller *caller) {
    if (caller->handshake)
        g_queue_delete_link(&capacity->handshakes, g_steal_pointer(&caller->handshake));
}

void capacity_remove(struct capacity *capacity, struct caller *caller) {
    capacity_end_handshake(capacity, caller);
    capacity->lasting -= caller->is_lasting;
}

int64_t capacity_handshake_deadline(const struct capacity *capacity) {
    if (capacity->handshakes.length <= capacity->handshakes_max)
        return NEVER;
    const struct caller *oldest = capacity->handshakes.head->data;
    return oldest->accepted_ms + CROWDED_HANDSHAKE_MS;
}

int capacity_keep(struct capacity *capacity, struct caller *caller, bool is_needed,
                  struct muster_error *err) {
    if (!caller->is_lasting && !is_needed && capacity->lasting >= capacity->lasting_max)
        return muster_error_set(err, -EBUSY,
                                "the coordinator has its limit of %llu agents and waiting "
                                "commands; raise its limit of %llu descriptors (ulimit -n, or "
                                "LimitNOFILE)",
                                capacity->lasting_max, capacity->descriptors);
    capacity->lasting += !caller->is_lasting;
    caller->is_lasting = true;
    return 0;
}
