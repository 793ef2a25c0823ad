#include "coordinator/server/cache/messages.h"

#include "common/arena.h"

static const struct resumption *read_resumption(const Wire__Resumption *said, GPtrArray *arena) {
    struct resumption *read = arena_alloc(arena, 1, sizeof *read);
    *read =
        (struct resumption){said->generation, said->commit, said->step, null_if_empty(said->why)};
    return read;
}

/* Generations that far ahead would overflow. */
static uint64_t sane_commit(uint64_t id) {
    return id >> 32 <= G_MAXINT / 2 ? id : 0;
}

const struct cache_report *cache_read_report(const Wire__JobReport *report, GPtrArray *arena) {
    const Wire__CacheReport *said = report->cache;
    if (!said)
        return NULL;
    size_t room = 0, own = MAX(report->n_ranks, report->n_folded_pids);
    for (size_t i = 0; i < said->n_commits; i++)
        room += said->commits[i]->n_ranks;
    struct held_shard *shards = arena_alloc(arena, room, sizeof *shards);
    struct cache_report *read = arena_alloc(arena, 1, sizeof *read);
    *read = (struct cache_report){
        shards,
        0,
        sane_commit(said->latest),
        sane_commit(said->floor),
        said->read_in,
        .refusal = null_if_empty(said->refusal),
        .copy_problem = null_if_empty(said->copy_problem),
        .resumption = said->resumption ? read_resumption(said->resumption, arena) : NULL,
    };
    for (size_t i = 0; i < said->n_commits; i++) {
        const Wire__Commit *commit = said->commits[i];
        for (size_t j = 0; sane_commit(commit->id) && j < MIN(commit->n_ranks, commit->n_sizes);
             j++)
            if (commit->ranks[j] >= 0 && commit->ranks[j] < commit->world_size)
                shards[read->shard_count++] =
                    (struct held_shard){commit->id, commit->sizes[j], commit->step,
                                        commit->ranks[j], commit->world_size};
        if (own > 0 && commit->copied == (int)own && commit->id > read->safe.id) {
            read->safe = (struct memory_commit){commit->id, commit->step, commit->world_size};
            read->safe_age_ms = CLAMP(commit->age, 0, NEVER);
        }
    }
    return read;
}

static Wire__TransferPeer peer_for(const struct host *reader, const struct host *host) {
    return transfer_peer_of(host, host_reachable_address(host, host_head_address(reader)));
}

void cache_answer_locate(struct session *session, struct core *core, const Wire__Locate *locate) {
    const struct host *asker = session_host(session);
    g_autoptr(GArray) found =
        core_locate_shard(core, asker, locate->job, locate->commit, locate->rank);
    g_autoptr(GPtrArray) arena = arena_new();
    Wire__Holders holders = WIRE__HOLDERS__INIT;
    holders.job = locate->job;
    holders.commit = locate->commit;
    holders.rank = locate->rank;
    holders.hosts = arena_alloc(arena, found->len, sizeof(void *));
    for (; holders.n_hosts < found->len; holders.n_hosts++) {
        const struct held_shard *shard = &g_array_index(found, struct held_shard, holders.n_hosts);
        Wire__TransferPeer *peer = holders.hosts[holders.n_hosts] =
            arena_alloc(arena, 1, sizeof *peer);
        *peer = peer_for(asker, shard->holder->host);
        holders.size = shard->size;
    }
    link_send(session->link, &holders.base);
}

void cache_send_order(struct session *session, const struct action *action) {
    const struct host *reader = session_host(session);
    const struct host *target =
        action->text ? core_find_host(session->pool->core, action->text) : NULL;
    Wire__CacheOrder order = WIRE__CACHE_ORDER__INIT;
    Wire__TransferPeer peer;
    order.job = action->job;
    order.hands_over = action->cache.hands_over;
    order.drop_before = action->cache.drop_before;
    if (reader && target && target->incarnation == action->cache.target) {
        peer = peer_for(reader, target);
        order.target = &peer;
    }
    link_send(session->link, &order.base);
}

void cache_add_offer(Wire__Start *start, const struct core *core, struct offer_room *room) {
    const struct job *job = core_find_job(core, start->job);
    if (!job || job->cache.offered_to != start->generation)
        return;
    start->why_no_offer = empty_if_null(job->cache.why_no_offer);
    start->offered = room->listed;
    for (int i = 0; i < OFFERED_MAX && job->cache.offered[i].id; i++) {
        const struct memory_commit *commit = &job->cache.offered[i];
        Wire__Commit *told = room->listed[start->n_offered++] = &room->commits[i];
        wire__commit__init(told);
        told->id = commit->id;
        told->step = commit->step;
        told->world_size = commit->world_size;
        told->is_suspect = commit->is_suspect;
    }
}
