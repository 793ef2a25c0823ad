/* The memory in which this host keeps a job's commits. cache.c answers the coordinator and other
 * hosts, and calls.h the ranks. */
#pragma once

#include "worker/cache/copies.h"
#include "worker/job_runner.h"

struct cache {
    struct job_runner *runner;
    struct event *changed, *timer;
    struct shards shards;
    struct copies copies;
    GPtrArray *callers;     /* See calls.h. */
    int64_t first_begun_ms; /* Or NEVER. */

    /* What the coordinator is to hear. */
    bool is_used, has_urgent_news;
    int read_in;   /* The last generation in which a rank opened an earlier one's commit, or -1. */
    char *refusal; /* Why the latest shard of a rank did not fit, or NULL. */
    Wire__Resumption *resumption;

    bool has_reported_problem;
    uint64_t reported_hash;
    int64_t reported_ms;
};

/* Lets other agents reach the caches of all this one's jobs. */
void cache_serve(struct agent_services *services);

struct cache *cache_new(struct job_runner *runner);
/* After its callers. */
void cache_free(struct cache *cache);

void cache_take_order(struct cache *cache, const Wire__CacheOrder *order);
/* NULL if the job has not used it. */
Wire__CacheReport *cache_describe(struct cache *cache, GPtrArray *arena);
