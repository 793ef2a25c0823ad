#include "client/cache.h"

#include <string.h>
#include <sys/mman.h>

#include "client/channel.h"
#include "client/handle.h"
#include "os/cleanup.h"

int cache_tell(struct muster *muster, Rank__CacheCall *request) {
    int r = check_owner(muster);
    if (r < 0)
        return r;
    if (!muster->pulse->agent_has_cache)
        return failure(-ENOTSUP,
                       "this host's agent is too old to keep commits in memory; upgrade it");
    return SEND(muster, CACHE_CALL, cache_call, request);
}

static void begin_call(struct muster *muster, struct cache_call *call) {
    HOLD(&muster->lock);
    struct cache *cache = &muster->cache;
    call->serial = ++cache->last_serial ?: ++cache->last_serial;
    call->next = cache->calls;
    cache->calls = call;
}

static void end_call(struct muster *muster, struct cache_call *call, bool was_sent) {
    HOLD(&muster->lock);
    while (was_sent && !call->reply && !muster->cache.is_cut_off)
        pthread_cond_wait(&muster->changed, &muster->lock);
    struct cache_call **link = &muster->cache.calls;
    while (*link != call)
        link = &(*link)->next;
    *link = call->next;
}

int cache_ask(struct muster *muster, Rank__CacheCall *request, struct cache_call *call) {
    int r = check_owner(muster);
    if (r < 0)
        return r;
    begin_call(muster, call);
    request->serial = call->serial;
    r = cache_tell(muster, request);
    end_call(muster, call, r == 0);
    if (r < 0)
        return r;
    if (!call->reply)
        return failure(-ECONNABORTED, "the agent has gone away");
    return call->answer->error > 0 ? failure(-call->answer->error, "%s", call->answer->why) : 0;
}

void cache_call_clear(struct cache_call *call) {
    if (call->reply)
        rank__to_rank__free_unpacked(call->reply, NULL);
    muster_close(&call->fd);
}

struct copy *cache_find_copy(struct cache *cache, uint64_t commit) {
    for (int i = 0; commit && i < COPIES_REMEMBERED; i++)
        if (cache->copies[i].commit == commit)
            return &cache->copies[i];
    return NULL;
}

void cache_take_answer(struct cache *cache, Rank__ToRank *message, int fd) {
    const Rank__CacheAnswer *answer = message->cache_answer;
    for (struct cache_call *call = cache->calls; call; call = call->next) {
        if (call->serial == answer->serial && !call->reply) {
            *call = (struct cache_call){call->serial, message, answer, fd, call->next};
            return;
        }
    }
    struct copy *copy = answer->serial == 0 ? cache_find_copy(cache, answer->commit) : NULL;
    if (copy) {
        copy->has_ended = true;
        copy->outcome = (struct muster_copy){answer->is_copied, now_ms() - copy->began_ms};
    }
    rank__to_rank__free_unpacked(message, NULL);
    muster_close(&fd);
}

const struct mapping *cache_map(struct cache *cache, const struct cache_call *call) {
    if (call->fd < 0)
        return NULL;
    int at = 0;
    while (at < MAPPINGS_MAX - 1 && cache->mappings[at].agent_id != call->answer->buffer)
        at++;
    struct mapping used = cache->mappings[at];
    if (!used.data || used.agent_id != call->answer->buffer) {
        size_t size = call->answer->size;
        void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, call->fd, 0);
        if (data == MAP_FAILED)
            return NULL;
        /* A data loader's worker has no business with it. */
        madvise(data, size, MADV_DONTFORK);
        if (used.data)
            munmap(used.data, used.size);
        used = (struct mapping){call->answer->buffer, ++cache->last_mapping_id, data, size};
    }
    memmove(cache->mappings + 1, cache->mappings, at * sizeof used);
    cache->mappings[0] = used;
    return cache->mappings;
}

void cache_clear(struct cache *cache) {
    for (int i = 0; i < MAPPINGS_MAX; i++)
        if (cache->mappings[i].data)
            munmap(cache->mappings[i].data, cache->mappings[i].size);
}
