/* How many handshakes and lasting links the coordinator takes. Room is always kept for short
 * commands and for agents that have ranks, so a full coordinator can still be run and recover. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"

/* One link's share. */
struct caller {
    void *context;
    GList *handshake; /* Until it has proven the token. */
    int64_t accepted_ms;
    bool is_lasting;
};

struct capacity {
    GQueue handshakes; /* Callers, the oldest first. */
    unsigned handshakes_max;
    unsigned long long descriptors, lasting, lasting_max;
};

struct capacity capacity_for(unsigned long long descriptors);
/* Returns for how long no other caller should be accepted. */
int64_t capacity_add(struct capacity *capacity, struct caller *caller, int64_t now_ms);
void capacity_end_handshake(struct capacity *capacity, struct caller *caller);
void capacity_remove(struct capacity *capacity, struct caller *caller);
/* When the first of `handshakes` must make room, or NEVER. */
int64_t capacity_handshake_deadline(const struct capacity *capacity);
/* For a caller that is going to stay. One that is needed always gets room. */
int capacity_keep(struct capacity *capacity, struct caller *caller, bool is_needed,
                  struct muster_error *err);
