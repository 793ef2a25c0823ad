/* Copies this host's shards to the host that the coordinator has named, and serves other hosts. */
#pragma once

#include "proto/bulk/bulk.h"
#include "proto/message.h"
#include "worker/cache/shards.h"

#define SHARD_SERVICE "shard/"

struct copies {
    struct shards *shards;
    struct bulk *bulk;
    Wire__CacheOrder *order; /* The latest, or NULL. */
    int failures;            /* In a row, with this target. */
    char *failure;
    int64_t retry_ms;
    GPtrArray *served;   /* Transfers that other hosts have open. */
    bool has_taken_over; /* A shard of a host that leaves once the coordinator hears of this. */
};

void copies_init(struct copies *copies, struct shards *shards, struct bulk *bulk);
void copies_clear(struct copies *copies);

void copies_take_order(struct copies *copies, const Wire__CacheOrder *order);
/* Starts those that are due. Returns when to call it again, or NEVER. */
int64_t copies_advance(struct copies *copies);
/* Ends those of dropped shards, whose buffers are then free. */
void copies_cancel_dropped(struct copies *copies);

bool copies_have_target(const struct copies *copies);
/* Why they keep failing, or NULL. */
const char *copies_problem(const struct copies *copies);
/* Whether some shard has yet to reach the target. */
bool copies_are_pending(const struct copies *copies);

/* The two halves of a bulk_service. `generation` is the latest that has started on this host. */
int copies_serve(struct copies *copies, const Wire__ShardNote *note, bool is_send, int generation,
                 void **ret_tag, struct muster_error *err);
void copies_on_served(const struct bulk_request *request, int error, void *tag, void *unused);

/* Starts a transfer of the ranges between `fd` and the peer's shard that the note names. */
struct bulk_transfer *shard_transfer(struct bulk *bulk, const Wire__TransferPeer *peer,
                                     const Wire__ShardNote *note, struct bulk_request ranges,
                                     int fd, bulk_done_fn *done, void *context);
