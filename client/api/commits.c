/* Commits in the agent's memory. */
#include <stdlib.h>
#include <sys/mman.h>

#include "client/cache.h"
#include "client/handle.h"

/* They fit in one frame to the agent. */
#define RANGES_MAX 100000
/* Of Linux 5.14, and glibc 2.35. */
#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif

static Rank__CacheCall request_for(Rank__CacheCall__Verb verb) {
    Rank__CacheCall request = RANK__CACHE_CALL__INIT;
    request.verb = verb;
    return request;
}

static int cannot_map(const struct cache_call *call) {
    return call->fd < 0 ? failure(-EMFILE, NO_DESCRIPTOR)
                        : system_failure(-errno, "cannot map a shard");
}

static int begin_writing(struct muster *muster, const struct cache_call *call, size_t size,
                         struct muster_shard *ret, bool *ret_is_new) {
    HOLD(&muster->lock);
    uint64_t newest = muster->cache.last_mapping_id;
    const struct mapping *mapping = cache_map(&muster->cache, call);
    if (!mapping)
        return cannot_map(call);
    muster->cache.writing = call->answer->commit;
    *ret = (struct muster_shard){call->answer->commit, mapping->own_id, mapping->data, size};
    *ret_is_new = mapping->own_id > newest;
    return 0;
}

int muster_shard_begin(struct muster *muster, uint32_t number, int64_t step, size_t size,
                       const uint64_t *keep, size_t keep_count, struct muster_shard *ret) {
    Rank__CacheCall request = request_for(RANK__CACHE_CALL__VERB__BEGIN);
    request.number = number;
    request.step = step;
    request.size = size;
    request.keep = (uint64_t *)keep;
    request.n_keep = keep_count;
    CACHE_CALL(call);
    bool is_new = false;
    int r = cache_ask(muster, &request, &call) ?: begin_writing(muster, &call, size, ret, &is_new);
    /* Quicker than a fault for each page. Not under the lock, since it may take seconds. */
    if (is_new)
        madvise(ret->data, size, MADV_POPULATE_READ);
    return r;
}

static int end_writing(struct muster *muster, uint64_t commit, bool wants_copy) {
    HOLD(&muster->lock);
    struct cache *cache = &muster->cache;
    if (!commit || cache->writing != commit)
        return failure(-EINVAL,
                       "only the shard that was begun last can be finished, and only once");
    cache->writing = 0;
    if (wants_copy)
        cache->copies[cache->copies_begun++ % COPIES_REMEMBERED] =
            (struct copy){commit, .began_ms = now_ms()};
    return 0;
}

int muster_shard_finish(struct muster *muster, const struct muster_shard *shard, int copy) {
    int r = check_owner(muster) ?: end_writing(muster, shard->commit, copy);
    if (r < 0)
        return r;
    Rank__CacheCall request = request_for(RANK__CACHE_CALL__VERB__FINISH);
    request.commit = shard->commit;
    request.wants_copy = copy != 0;
    return cache_tell(muster, &request);
}

int muster_shard_wait(struct muster *muster, uint64_t commit, int64_t timeout_ms,
                      struct muster_copy *ret) {
    int r = check_owner(muster);
    if (r < 0)
        return r;
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    int64_t nanoseconds = until.tv_nsec + timeout_ms % 1000 * 1000000;
    until = (struct timespec){until.tv_sec + timeout_ms / 1000 + nanoseconds / 1000000000,
                              nanoseconds % 1000000000};
    HOLD(&muster->lock);
    for (bool is_late = timeout_ms == 0;;) {
        const struct copy *copy = cache_find_copy(&muster->cache, commit);
        if (!copy || copy->has_ended) {
            *ret = copy ? copy->outcome : (struct muster_copy){0};
            return 0;
        }
        if (is_late)
            return failure(-ETIMEDOUT, "the copy is still under way");
        if (muster->reset == MUSTER_RESET_URGENT)
            return failure(-ECONNABORTED, GENERATION_OVER);
        if (timeout_ms < 0)
            pthread_cond_wait(&muster->changed, &muster->lock);
        else
            is_late =
                pthread_cond_clockwait(&muster->changed, &muster->lock, CLOCK_MONOTONIC, &until);
    }
}

int muster_commits_find(struct muster *muster, struct muster_commit *ret, size_t room) {
    Rank__CacheCall request = request_for(RANK__CACHE_CALL__VERB__FIND);
    CACHE_CALL(call);
    int r = cache_ask(muster, &request, &call);
    if (r < 0)
        return r;
    size_t count = 0;
    for (; count < room && count < call.answer->n_offered; count++) {
        const Rank__Offered *offered = call.answer->offered[count];
        ret[count] = (struct muster_commit){offered->id, offered->step, offered->world_size,
                                            offered->is_suspect};
    }
    return (int)count;
}

static void tell_closed(struct muster *muster, uint32_t serial) {
    Rank__CacheCall request = request_for(RANK__CACHE_CALL__VERB__CLOSE);
    request.serial = serial;
    cache_tell(muster, &request);
}

int muster_shard_open(struct muster *muster, uint64_t commit, int rank, const uint64_t *ranges,
                      size_t range_count, struct muster_shard *ret) {
    if (rank < 0 || range_count > RANGES_MAX)
        return failure(-EINVAL, "a shard is opened by a rank from 0, for at most %d ranges",
                       RANGES_MAX);
    Rank__CacheCall request = request_for(RANK__CACHE_CALL__VERB__OPEN);
    request.commit = commit;
    request.rank = rank;
    request.ranges = (uint64_t *)ranges;
    request.n_ranges = 2 * range_count;
    CACHE_CALL(call);
    int r = cache_ask(muster, &request, &call);
    if (r < 0)
        return r;
    /* Private, so that a stray write spoils nothing. */
    void *data = mmap(NULL, call.answer->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                      call.fd, 0);
    if (data == MAP_FAILED) {
        r = cannot_map(&call);
        tell_closed(muster, call.serial);
        return r;
    }
    *ret = (struct muster_shard){commit, call.serial, data, call.answer->size};
    return 0;
}

void muster_shard_close(struct muster *muster, const struct muster_shard *shard) {
    munmap(shard->data, shard->size);
    tell_closed(muster, (uint32_t)shard->buffer);
}

int muster_commits_resumed(struct muster *muster, uint64_t commit, int64_t step, const char *why) {
    Rank__CacheCall request = request_for(RANK__CACHE_CALL__VERB__RESUMED);
    request.commit = commit;
    request.step = step;
    request.why = (char *)text_tail(why ?: "", 1000);
    return cache_tell(muster, &request);
}
