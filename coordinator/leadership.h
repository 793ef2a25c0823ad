/* What a coordinator is given by the standby that has been elected to run it (standby/). */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"

struct link_key;
struct sql;

struct leadership {
    uint64_t election;
    const char *pool;     /* In which that was held. */
    const char *address;  /* By which standbys know this one. */
    int listen_fd;        /* Stays the standby's, as does the state directory's lock. */
    struct link_key *key; /* The standby's too, since its links become the coordinator's. */
    struct sql *journal;  /* In memory, and up to date. */
    /* The logs here are the beginning of those of the leader who won that election, or 0. They are
     * whole until that Unix time, which is NEVER if they lack nothing. */
    uint64_t logs_election;
    int64_t logs_copied_ms;

    /* Whether it is certain that no other has been elected. Once false, it stays so, and the
     * coordinator is soon freed. */
    bool (*holds)(void *context);
    void (*resign)(void *context, const char *why);
    /* Calls `done` once etcd has what was written to `journal`, or never. One at a time. */
    void (*publish)(void *context, void (*done)(void *owner), void *owner);
    /* Fails if etcd has no room for another job. */
    int (*check_room)(void *context, struct muster_error *err);
    void *context;
};

/* A coordinator without standbys has none. */
static inline bool leadership_holds(const struct leadership *leadership) {
    return !leadership || leadership->holds(leadership->context);
}
