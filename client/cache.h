/* The rank's side of the agent's cache: calls that wait for their answer, and mapped buffers. */
#pragma once

#include <stdbool.h>

#include "client/include/muster.h"
#include "proto/rank.pb-c.h"

#define MAPPINGS_MAX 6
#define COPIES_REMEMBERED 8

/* The handle's lock covers it. */
struct cache {
    uint32_t last_serial;
    struct cache_call *calls;
    bool is_cut_off; /* No answer can come any more. */

    /* Buffers for writing stay mapped, since faulting their pages in costs more than a commit. */
    struct mapping {
        uint64_t agent_id, own_id;
        void *data;
        size_t size;
    } mappings[MAPPINGS_MAX]; /* The last used first. */
    uint64_t last_mapping_id, writing;

    struct copy {
        uint64_t commit;
        bool has_ended;
        int64_t began_ms;
        struct muster_copy outcome;
    } copies[COPIES_REMEMBERED];
    unsigned copies_begun;
};

struct cache_call {
    uint32_t serial;
    Rank__ToRank *reply;
    const Rank__CacheAnswer *answer; /* In the reply. */
    int fd;
    struct cache_call *next;
};

/* Sends one that has no answer. */
int cache_tell(struct muster *muster, Rank__CacheCall *request);
/* Waits for the answer, and fails if that does. Declare `call` with CACHE_CALL. */
int cache_ask(struct muster *muster, Rank__CacheCall *request, struct cache_call *call);
void cache_call_clear(struct cache_call *call);
#define CACHE_CALL(name)                                                                           \
    struct cache_call name __attribute__((cleanup(cache_call_clear))) = {.fd = -1}

/* These are called with the lock held. */

/* Takes over both. */
void cache_take_answer(struct cache *cache, Rank__ToRank *message, int fd);
/* Of the buffer that the answer names. NULL with errno if it cannot be mapped. */
const struct mapping *cache_map(struct cache *cache, const struct cache_call *call);
struct copy *cache_find_copy(struct cache *cache, uint64_t commit);
void cache_clear(struct cache *cache);
