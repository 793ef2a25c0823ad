/* The shards that one job has on this host, and the buffers that they lie in. */
#pragma once

#include "common/cache/commit.h"
#include "common/error.h"
#include "worker/cache/buffer.h"

struct buffer {
    int fd;
    uint64_t id, bytes;
    bool is_touched; /* Until then its memory is only promised. */
    /* Of the shard that had it last. */
    uint64_t commit, rank;
    bool is_own;
};

enum shard_state {
    SHARD_OPEN,     /* A rank or another host is writing it. */
    SHARD_FINISHED, /* It has no checksums yet. */
    SHARD_SEALED,
    SHARD_DROPPED, /* It goes with its last user. */
};

struct shard {
    struct shard_name name;
    int64_t step;
    int world_size;
    bool is_own; /* Otherwise it is a copy of another host's. */
    enum shard_state state;
    struct buffer *buffer;
    int users;
    int64_t finished_ms;
    struct background *sealing;

    /* See copies.h. */
    struct copy *copy; /* Under way. */
    bool wants_copy, is_copied;
    uint64_t handed_to; /* The incarnation that has had it since this host began to leave. */
};

struct shards {
    struct event_base *base;
    struct event *changed; /* Made active whenever a shard has changed its state. */
    int64_t limit;         /* --checkpoint-memory: 0 for the default, and negative for none. */
    GPtrArray *all, *free_buffers;
    uint64_t bytes, last_buffer_id;
    /* The newest commit that has begun here, and those that were to be kept beside it. */
    uint64_t latest, kept[COMMITS_KEPT_MAX];
    size_t kept_count;
};

void shards_init(struct shards *shards, struct event_base *base, struct event *changed,
                 int64_t limit);
/* With those that are still in use. */
void shards_clear(struct shards *shards);

/* Not one that is dropped. */
struct shard *shards_find(const struct shards *shards, uint64_t commit, uint64_t rank);
bool shard_is_held(const struct shard *shard);

/* A commit has begun somewhere, so the older ones but `kept` are dropped. */
void shards_note_commit(struct shards *shards, uint64_t commit, const uint64_t *kept,
                        size_t kept_count);
/* The latest commit is begun again, and drops those that it no longer names. */
void shards_keep_only(struct shards *shards, uint64_t commit, const uint64_t *kept,
                      size_t kept_count);
bool shards_is_obsolete(const struct shards *shards, uint64_t commit);
void shards_drop_before(struct shards *shards, uint64_t commit);
/* The commit below which none is wanted any more. */
uint64_t shards_floor(const struct shards *shards);

/* Takes the name, step, world size and `is_own` from `model`. The caller is its first user. An own
 * shard takes the room of copies if it must. NULL if it does not fit. */
struct shard *shards_add(struct shards *shards, const struct shard *model,
                         struct muster_error *err);
/* All its bytes are there. An own one is given checksums, off the loop. */
void shard_finish(struct shards *shards, struct shard *shard);
void shard_drop(struct shards *shards, struct shard *shard);
/* Its buffer is not reused before shard_release. One that is released unfinished is dropped. */
struct shard *shard_use(struct shard *shard);
void shard_release(struct shards *shards, struct shard *shard);
