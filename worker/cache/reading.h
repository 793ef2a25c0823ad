/* One request of a rank for ranges of a shard: from this host if it has the shard, or else fetched
 * from one that does. Either way, only bytes that match their checksums are handed on. */
#pragma once

#include "proto/message.h"
#include "proto/rank.pb-c.h"
#include "worker/cache/shards.h"
#include "worker/services.h"

struct reading;

struct reading_result {
    int error;
    const char *why;
    int fd; /* In which the ranges lie at their own offsets. It lasts as long as the reading. */
    uint64_t size;
};

struct reading *reading_new(struct agent_services *services, struct shards *shards, uint64_t job,
                            const Rank__CacheCall *call);
/* Until then, a shard of this host that it has handed on stays as it is. */
void reading_free(struct reading *reading);

/* Returns when to call it again, or NEVER. Also call it when `shards->changed` is active. */
int64_t reading_advance(struct reading *reading);
void reading_take_holders(struct reading *reading, const Wire__Holders *holders);
/* Fails it if it is waiting for another host, or for the coordinator. */
void reading_abort(struct reading *reading);
/* NULL while it is under way. */
const struct reading_result *reading_result(const struct reading *reading);
