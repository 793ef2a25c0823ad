/* What is known of the commits that agents hold in memory for a job. The rules are in cache/. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/cache/commit.h"

#define OFFERED_MAX (COMMITS_KEPT_MAX + 1)

struct memory_commit {
    uint64_t id;
    int64_t step;
    int world_size;
    bool is_suspect; /* The job has failed at once from it. */
};

struct held_shard {
    uint64_t commit, size;
    int64_t step;
    int rank, world_size;
    struct allocation *holder;
};

/* What a generation's ranks say that they have gone on from. */
struct resumption {
    int generation;
    uint64_t commit; /* 0: from the disk, or with a negative step from nothing. */
    int64_t step;
    const char *why; /* Newer commits were passed over. Or NULL. */
};

struct cache_report {
    const struct held_shard *shards;
    size_t shard_count;
    uint64_t latest, floor;
    int read_in;
    /* Its newest commit of which all its own shards have a copy. */
    struct memory_commit safe;
    int64_t safe_age_ms;
    const char *refusal, *copy_problem;  /* Or NULL. */
    const struct resumption *resumption; /* Or NULL. */
};

/* What an agent is to do with its shards. */
struct cache_order {
    uint64_t target; /* The incarnation of the agent that they are copied to, or 0. */
    bool hands_over;
    uint64_t drop_before;
};

/* Of one allocation. */
struct host_cache {
    bool has_reported; /* At all, so its agent would take copies. */
    GArray *shards;    /* struct held_shard, or NULL before it has used its cache. */
    struct memory_commit safe;
    int64_t safe_ms;
    char *refusal, *copy_problem;

    struct allocation *target; /* Good only while the job's `ring_hash` is. */
    struct cache_order told;
    bool must_tell;
    bool has_handed_over;
};

struct job_cache {
    bool is_used;
    uint64_t floor; /* The ranks have no more use for commits below it. */

    /* What generation `offered_to` was told at its start, the newest first. Any other commit of an
     * earlier generation is fenced, and so are those above `ceiling`, which its ranks passed over.
     */
    int offered_to;
    struct memory_commit offered[OFFERED_MAX];
    uint64_t ceiling;
    char *why_no_offer;
    /* What has happened in that generation, so that each makes one event. */
    bool was_read, has_committed, has_resumed, was_refused, has_failed_to_copy;

    GArray *index;    /* Every struct held_shard, by commit and rank; or NULL. */
    int64_t index_ms; /* From when it has been out of date, or NEVER. */
    uint64_t ring_hash;
    int64_t spare_search_ms;
};
