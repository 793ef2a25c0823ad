#include "worker/cache/calls.h"

#include <errno.h>
#include <inttypes.h>

#include "common/arena.h"
#include "common/each.h"
#include "common/text.h"
#include "os/clock.h"
#include "worker/cache/cache.h"
#include "worker/cache/reading.h"
#include "worker/process_io.h"

/* The coordinator names a target only once it has heard of the job's first shard. */
#define ORDER_WAIT_MS (2 * SECOND_MS)

struct opened {
    uint32_t serial;
    struct reading *reading;
    bool is_answered;
};

/* A process that has used the cache. */
struct caller {
    struct process_io *io;
    struct shard *writing;
    Rank__CacheCall *deferred; /* A BEGIN that waits for its buffer. */
    GArray *awaited;           /* The names of its shards whose copy it has yet to hear of. */
    GPtrArray *opened;
};

static struct caller *find_caller(const struct cache *cache, const struct process_io *io) {
    FOR_EACH (struct caller, caller, cache->callers)
        if (caller->io == io)
            return caller;
    return NULL;
}

static void opened_free(void *self) {
    reading_free(((struct opened *)self)->reading);
    g_free(self);
}

static struct caller *add_caller(struct cache *cache, struct process_io *io) {
    struct caller *caller = g_new(struct caller, 1);
    *caller = (struct caller){io, .awaited = g_array_new(FALSE, FALSE, sizeof(struct shard_name)),
                              .opened = g_ptr_array_new_with_free_func(opened_free)};
    g_ptr_array_add(cache->callers, caller);
    return caller;
}

static void stop_writing(struct cache *cache, struct caller *caller) {
    if (caller->writing)
        shard_release(&cache->shards, g_steal_pointer(&caller->writing));
}

void calls_forget(struct cache *cache, const struct process_io *io) {
    g_autofree struct caller *caller = find_caller(cache, io);
    if (!caller)
        return;
    stop_writing(cache, caller);
    g_ptr_array_unref(caller->opened);
    g_array_unref(caller->awaited);
    g_clear_pointer(&caller->deferred, message_free);
    g_ptr_array_remove(cache->callers, caller);
}

void calls_abort(struct cache *cache, const struct process_io *io) {
    const struct caller *caller = find_caller(cache, io);
    if (caller)
        FOR_EACH (struct opened, opened, caller->opened)
            reading_abort(opened->reading);
}

void calls_take_holders(struct cache *cache, const Wire__Holders *holders) {
    FOR_EACH (struct caller, caller, cache->callers)
        FOR_EACH (struct opened, opened, caller->opened)
            reading_take_holders(opened->reading, holders);
}

static void send_answer(const struct caller *caller, Rank__CacheAnswer *answer, int fd) {
    Rank__ToRank message = RANK__TO_RANK__INIT;
    message.body_case = RANK__TO_RANK__BODY_CACHE_ANSWER;
    message.cache_answer = answer;
    channel_send_descriptor(caller->io->channel, &message, fd);
}

static void send_status(const struct caller *caller, uint32_t serial, int error, const char *why) {
    Rank__CacheAnswer answer = RANK__CACHE_ANSWER__INIT;
    answer.serial = serial;
    answer.error = -error;
    answer.why = (char *)why;
    send_answer(caller, &answer, -1);
}

static int check_place(const struct process_io *io, struct muster_error *err) {
    const Wire__Start *start = io->runner->start;
    if (io->rank < 0 || !start)
        return muster_error_set(err, -ENOTCONN,
                                "this rank is in no generation yet; call muster_join first");
    if (io->generation != start->generation)
        return muster_error_set(err, -ECONNABORTED, "the generation has ended");
    return 0;
}

static void note_begin(struct cache *cache, const char *why) {
    cache->has_urgent_news |= cache->first_begun_ms == NEVER || !cache->refusal != !why;
    cache->first_begun_ms = MIN(cache->first_begun_ms, clock_now_ms());
    cache->is_used = true;
    text_replace(&cache->refusal, why);
}

static int note_commit(struct cache *cache, struct caller *caller, const Rank__CacheCall *call,
                       uint64_t *ret_commit, struct muster_error *err) {
    const struct process_io *io = caller->io;
    stop_writing(cache, caller);
    int r = check_place(io, err);
    if (r < 0)
        return r;
    *ret_commit = commit_id(io->generation, call->number);
    if (call->number == 0 || shards_find(&cache->shards, *ret_commit, io->rank))
        return muster_error_set(
            err, -EINVAL,
            "commit %u is not newer than the last; numbers must rise in each generation",
            call->number);
    if (call->n_keep > COMMITS_KEPT_MAX)
        return muster_error_set(err, -EINVAL, "at most %d commits can be kept, not %zu",
                                COMMITS_KEPT_MAX, call->n_keep);
    if (*ret_commit == io->last_commit)
        shards_keep_only(&cache->shards, *ret_commit, call->keep, call->n_keep);
    shards_note_commit(&cache->shards, *ret_commit, call->keep, call->n_keep);
    caller->io->last_commit = *ret_commit;
    return 0;
}

/* A shard of this rank that is dropped but still in use, or NULL. */
static const struct shard *find_lingering(const struct cache *cache, int rank) {
    const struct shard *found = NULL;
    FOR_EACH (struct shard, shard, cache->shards.all)
        if (shard->state == SHARD_DROPPED && shard->name.rank == (uint64_t)rank &&
            (!found || shard->sealing))
            found = shard;
    return found;
}

/* -EINPROGRESS: ask again. A rank that outruns the checksums waits, rather than take more memory.
 */
static int begin(struct cache *cache, struct caller *caller, const Rank__CacheCall *call,
                 struct muster_error *err) {
    if (call->size == 0 || call->size > SHARD_MAX_BYTES)
        return muster_error_set(err, -EINVAL, "a shard has from 1 byte to 4 TiB, not %" PRIu64,
                                call->size);
    int rank = caller->io->rank;
    struct shard model = {
        {cache->runner->prepare->job, 0, rank, call->size}, call->step, .is_own = true};
    int r = note_commit(cache, caller, call, &model.name.commit, err);
    if (r < 0)
        return r;
    const struct shard *lingering = find_lingering(cache, rank);
    if (lingering && lingering->sealing)
        return -EINPROGRESS;
    model.world_size = cache->runner->start->world_size;
    caller->writing = shards_add(&cache->shards, &model, err);
    if (!caller->writing) {
        copies_cancel_dropped(&cache->copies);
        caller->writing = shards_add(&cache->shards, &model, err);
    }
    if (!caller->writing && find_lingering(cache, rank))
        return muster_error_set(err, -EAGAIN, "an older shard of this rank is still being read");
    note_begin(cache, caller->writing ? NULL : err->message);
    return caller->writing ? 0 : -ENOSPC;
}

static void answer_begin(struct cache *cache, struct caller *caller) {
    struct muster_error err;
    int r = begin(cache, caller, caller->deferred, &err);
    if (r == -EINPROGRESS)
        return;
    uint32_t serial = caller->deferred->serial;
    g_clear_pointer(&caller->deferred, message_free);
    if (r < 0) {
        send_status(caller, serial, r, err.message);
        return;
    }
    const struct buffer *buffer = caller->writing->buffer;
    Rank__CacheAnswer answer = RANK__CACHE_ANSWER__INIT;
    answer.serial = serial;
    answer.commit = caller->writing->name.commit;
    answer.buffer = buffer->id;
    answer.size = buffer->bytes;
    send_answer(caller, &answer, buffer->fd);
}

static void take_begin(struct cache *cache, struct caller *caller, const Rank__CacheCall *call) {
    if (caller->deferred) {
        send_status(caller, call->serial, -EDEADLK, "shards are begun by one thread at a time");
        return;
    }
    caller->deferred = message_copy(&call->base);
    answer_begin(cache, caller);
}

static void take_finish(struct cache *cache, struct caller *caller, const Rank__CacheCall *call) {
    struct shard *shard = caller->writing;
    if (!shard || shard->name.commit != call->commit)
        return;
    shard->wants_copy = call->wants_copy;
    if (shard->wants_copy)
        g_array_append_val(caller->awaited, shard->name);
    shard_finish(&cache->shards, shard);
    stop_writing(cache, caller);
}

/* In this generation, so what was offered at its start is out of date. */
static bool has_begun(const struct caller *caller) {
    return caller->io->last_commit > commit_id(caller->io->generation, 0);
}

static void take_find(const struct cache *cache, const struct caller *caller, uint32_t serial) {
    struct muster_error err;
    int r = check_place(caller->io, &err);
    if (r == 0 && has_begun(caller))
        r = muster_error_set(&err, -ESTALE, "other commits have been made since the reset");
    if (r < 0) {
        send_status(caller, serial, r, err.message);
        return;
    }
    const Wire__Start *start = cache->runner->start;
    if (start->n_offered == 0) {
        send_status(caller, serial, -ENOENT,
                    null_if_empty(start->why_no_offer) ?: "the job has no commit in memory");
        return;
    }
    g_autoptr(GPtrArray) arena = arena_new();
    Rank__CacheAnswer answer = RANK__CACHE_ANSWER__INIT;
    answer.serial = serial;
    answer.offered = arena_alloc(arena, start->n_offered, sizeof(void *));
    for (size_t i = 0; i < start->n_offered; i++) {
        Rank__Offered *commit = arena_alloc(arena, 1, sizeof *commit);
        rank__offered__init(commit);
        commit->id = start->offered[i]->id;
        commit->step = start->offered[i]->step;
        commit->world_size = start->offered[i]->world_size;
        commit->is_suspect = start->offered[i]->is_suspect;
        answer.offered[answer.n_offered++] = commit;
    }
    send_answer(caller, &answer, -1);
}

static void take_open(struct cache *cache, struct caller *caller, const Rank__CacheCall *call) {
    struct job_runner *runner = cache->runner;
    struct opened opened = {
        call->serial, reading_new(runner->services, &cache->shards, runner->prepare->job, call)};
    g_ptr_array_add(caller->opened, g_memdup2(&opened, sizeof opened));
    if (commit_generation(call->commit) < caller->io->generation) {
        cache->is_used = true;
        cache->read_in = caller->io->generation;
    }
}

static void take_close(struct caller *caller, uint32_t serial) {
    for (guint i = caller->opened->len; i-- > 0;)
        if (((struct opened *)caller->opened->pdata[i])->serial == serial)
            g_ptr_array_remove_index(caller->opened, i);
}

static void take_resumed(struct cache *cache, const struct process_io *io,
                         const Rank__CacheCall *call) {
    g_autofree char *masked = secrets_mask_text(io->transcript.secrets, call->why);
    g_autofree char *why = text_one_line(masked);
    Wire__Resumption resumption = WIRE__RESUMPTION__INIT;
    resumption.generation = io->generation;
    resumption.commit = call->commit;
    resumption.step = call->step;
    resumption.why = why;
    g_clear_pointer(&cache->resumption, message_free);
    cache->resumption = message_copy(&resumption.base);
    cache->is_used = cache->has_urgent_news = true;
}

void calls_take(struct cache *cache, struct process_io *io, const Rank__CacheCall *call) {
    struct caller *caller = find_caller(cache, io) ?: add_caller(cache, io);
    switch (call->verb) {
    case RANK__CACHE_CALL__VERB__BEGIN:
        take_begin(cache, caller, call);
        break;
    case RANK__CACHE_CALL__VERB__FINISH:
        take_finish(cache, caller, call);
        break;
    case RANK__CACHE_CALL__VERB__FIND:
        take_find(cache, caller, call->serial);
        break;
    case RANK__CACHE_CALL__VERB__OPEN:
        take_open(cache, caller, call);
        break;
    case RANK__CACHE_CALL__VERB__CLOSE:
        take_close(caller, call->serial);
        break;
    case RANK__CACHE_CALL__VERB__RESUMED:
        /* A later program's start is no news of the reset. */
        if (call->commit || !has_begun(caller))
            take_resumed(cache, io, call);
        break;
    default:
        send_status(caller, call->serial, -ENOTSUP,
                    "this host's agent is too old for that; upgrade it");
    }
    event_active(cache->changed, EV_TIMEOUT, 0);
}

/* From when the rank need no longer wait for the shard's copy. */
static int64_t copy_ends_ms(const struct cache *cache, const struct shard *shard) {
    const struct copies *copies = &cache->copies;
    if (!shard || shard->is_copied || copies_problem(copies))
        return 0;
    if (copies_have_target(copies))
        return NEVER;
    return copies->order ? 0 : cache->first_begun_ms + ORDER_WAIT_MS;
}

static int64_t tell_of_copies(const struct cache *cache, struct caller *caller) {
    int64_t wake_ms = NEVER;
    for (guint i = caller->awaited->len; i-- > 0;) {
        const struct shard_name *name = &g_array_index(caller->awaited, struct shard_name, i);
        const struct shard *shard = shards_find(&cache->shards, name->commit, name->rank);
        int64_t due_ms = copy_ends_ms(cache, shard);
        if (due_ms > clock_now_ms()) {
            wake_ms = MIN(wake_ms, due_ms);
            continue;
        }
        Rank__CacheAnswer answer = RANK__CACHE_ANSWER__INIT;
        answer.commit = name->commit;
        answer.is_copied = shard && shard->is_copied;
        send_answer(caller, &answer, -1);
        g_array_remove_index(caller->awaited, i);
    }
    return wake_ms;
}

static void answer_open(struct caller *caller, struct opened *opened) {
    const struct reading_result *result = reading_result(opened->reading);
    opened->is_answered = true;
    if (result->error) {
        send_status(caller, opened->serial, result->error, result->why);
        g_ptr_array_remove(caller->opened, opened);
        return;
    }
    Rank__CacheAnswer answer = RANK__CACHE_ANSWER__INIT;
    answer.serial = opened->serial;
    answer.size = result->size;
    send_answer(caller, &answer, result->fd);
}

int64_t calls_advance(struct cache *cache) {
    int64_t wake_ms = NEVER;
    FOR_EACH (struct caller, caller, cache->callers) {
        if (caller->deferred)
            answer_begin(cache, caller);
        int64_t due_ms = tell_of_copies(cache, caller);
        wake_ms = MIN(wake_ms, due_ms);
        for (guint i = caller->opened->len; i-- > 0;) {
            struct opened *opened = caller->opened->pdata[i];
            due_ms = reading_advance(opened->reading);
            wake_ms = MIN(wake_ms, due_ms);
            if (!opened->is_answered && reading_result(opened->reading))
                answer_open(caller, opened);
        }
    }
    return wake_ms;
}
