/* What ranks ask of the cache, through libmuster. */
#pragma once

#include "proto/message.h"
#include "proto/rank.pb-c.h"

struct cache;
struct process_io;

void calls_take(struct cache *cache, struct process_io *io, const Rank__CacheCall *call);
void calls_take_holders(struct cache *cache, const Wire__Holders *holders);
/* Sends the answers that are due. Returns when to call it again, or NEVER. */
int64_t calls_advance(struct cache *cache);

/* The rank has left its generation, and no longer waits for other hosts. */
void calls_abort(struct cache *cache, const struct process_io *io);
/* Its connection is gone. A shard that it had not finished is torn. */
void calls_forget(struct cache *cache, const struct process_io *io);
