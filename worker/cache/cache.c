#include "worker/cache/cache.h"

#include <errno.h>
#include <xxhash.h>

#include "common/arena.h"
#include "common/each.h"
#include "os/clock.h"
#include "worker/cache/calls.h"
#include "worker/core/job/events.h"

/* While its ranks run, a host reports each commit only for the status: seldom, and only if it is
 * one of the job's first. What a reset needs comes with the report that the ranks have stopped. */
#define REPORT_PAUSE_MS SECOND_MS

static uint64_t hash_holdings(const struct cache *cache) {
    uint64_t hash = 0;
    FOR_EACH (struct shard, shard, cache->shards.all)
        if (shard_is_held(shard))
            hash += XXH3_64bits_withSeed(&shard->name, sizeof shard->name, shard->is_copied);
    return hash;
}

/* Returns when to ask again. */
static int64_t consider_report(struct cache *cache) {
    const struct job_runner *runner = cache->runner;
    bool is_urgent = cache->has_urgent_news || cache->copies.has_taken_over ||
                     cache->has_reported_problem != (copies_problem(&cache->copies) != NULL);
    if (!is_urgent && hash_holdings(cache) == cache->reported_hash)
        return NEVER;
    if (!is_urgent && local_job_is_busy(runner->job)) {
        if (!runner->start || runner->start->node_rank >= COMMIT_REPORTERS)
            return NEVER;
        if (clock_now_ms() < cache->reported_ms + REPORT_PAUSE_MS)
            return cache->reported_ms + REPORT_PAUSE_MS;
    }
    local_job_cache_changed(runner->job);
    services_wake(runner->services);
    return NEVER;
}

/* The coordinator takes a leaving host's target away once its shards are elsewhere. */
static void note_whether_needed(const struct cache *cache) {
    struct local_job *job = cache->runner->job;
    bool is_needed = cache->shards.all->len > 0 && copies_have_target(&cache->copies);
    if (job->has_needed_shards != is_needed)
        services_wake(cache->runner->services);
    local_job_hold_shards(job, is_needed);
}

static void advance(evutil_socket_t fd, short what, void *self) {
    struct cache *cache = self;
    int64_t copies_ms = copies_advance(&cache->copies), calls_ms = calls_advance(cache);
    int64_t report_ms = consider_report(cache);
    note_whether_needed(cache);
    timer_at(cache->timer, MIN(MIN(copies_ms, calls_ms), report_ms));
}

struct cache *cache_new(struct job_runner *runner) {
    struct agent_services *services = runner->services;
    struct cache *cache = g_new(struct cache, 1);
    *cache = (struct cache){runner,
                            evtimer_new(services->base, advance, cache),
                            evtimer_new(services->base, advance, cache),
                            .callers = g_ptr_array_new(),
                            .first_begun_ms = NEVER,
                            .read_in = -1};
    shards_init(&cache->shards, services->base, cache->changed,
                runner->prepare->spec->checkpoint_memory);
    copies_init(&cache->copies, &cache->shards, services->bulk);
    return cache;
}

void cache_free(struct cache *cache) {
    copies_clear(&cache->copies);
    shards_clear(&cache->shards);
    g_ptr_array_unref(cache->callers);
    event_free(cache->changed);
    event_free(cache->timer);
    g_clear_pointer(&cache->resumption, message_free);
    g_free(cache->refusal);
    g_free(cache);
}

void cache_take_order(struct cache *cache, const Wire__CacheOrder *order) {
    copies_take_order(&cache->copies, order);
    if (order->drop_before)
        shards_drop_before(&cache->shards, order->drop_before);
    event_active(cache->changed, EV_TIMEOUT, 0);
}

static Wire__Commit *entry_for(Wire__CacheReport *report, const struct shard *shard, size_t room,
                               GPtrArray *arena) {
    for (size_t i = 0; i < report->n_commits; i++)
        if (report->commits[i]->id == shard->name.commit)
            return report->commits[i];
    Wire__Commit *commit = arena_alloc(arena, 1, sizeof *commit);
    wire__commit__init(commit);
    commit->id = shard->name.commit;
    commit->step = shard->step;
    commit->world_size = shard->world_size;
    commit->ranks = arena_alloc(arena, room, sizeof *commit->ranks);
    commit->sizes = arena_alloc(arena, room, sizeof *commit->sizes);
    return report->commits[report->n_commits++] = commit;
}

Wire__CacheReport *cache_describe(struct cache *cache, GPtrArray *arena) {
    if (!cache->is_used)
        return NULL;
    const GPtrArray *all = cache->shards.all;
    Wire__CacheReport *report = arena_alloc(arena, 1, sizeof *report);
    wire__cache_report__init(report);
    report->commits = arena_alloc(arena, all->len, sizeof(void *));
    FOR_EACH (struct shard, shard, all) {
        if (!shard_is_held(shard))
            continue;
        Wire__Commit *commit = entry_for(report, shard, all->len, arena);
        commit->ranks[commit->n_ranks++] = (int)shard->name.rank;
        commit->sizes[commit->n_sizes++] = shard->name.size;
        commit->copied += shard->is_own && shard->is_copied;
        commit->age = MAX(commit->age, clock_now_ms() - shard->finished_ms);
    }
    report->latest = cache->shards.latest;
    report->floor = shards_floor(&cache->shards);
    report->read_in = cache->read_in;
    report->refusal = empty_if_null(cache->refusal);
    report->copy_problem = empty_if_null(copies_problem(&cache->copies));
    report->resumption = cache->resumption;
    cache->has_urgent_news = cache->copies.has_taken_over = false;
    cache->has_reported_problem = *report->copy_problem;
    cache->reported_hash = hash_holdings(cache);
    cache->reported_ms = clock_now_ms();
    return report;
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Wire__ShardNote, message_free)

static int open_shard(const struct bulk_request *request, void *self, void **ret_tag,
                      struct muster_error *err) {
    const struct agent_services *services = self;
    g_autoptr(Wire__ShardNote) note =
        wire__shard_note__unpack(NULL, request->note_size, request->note);
    const struct local_job *job = note ? local_host_find_job(&services->host, note->job) : NULL;
    if (!job || job->is_released)
        return muster_error_set(err, -ENOENT, "it has nothing of that job");
    struct cache *cache = job->runner->cache;
    cache->is_used = true;
    return copies_serve(&cache->copies, note, request->is_send, job->generation, ret_tag, err);
}

void cache_serve(struct agent_services *services) {
    static const struct bulk_service service = {open_shard, copies_on_served};
    bulk_serve(services->bulk, SHARD_SERVICE, &service, services);
}
