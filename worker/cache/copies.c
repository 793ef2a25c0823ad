#include "worker/cache/copies.h"

#include <errno.h>

#include "common/each.h"
#include "os/clock.h"
#include "worker/transfer/transfer_port.h"

/* One failure is usually a host that has just been lost, and the coordinator names another. */
#define FAILURES_FOR_A_PROBLEM 2
#define FIRST_RETRY_MS 200
#define RETRY_MS (5 * SECOND_MS)

struct copy {
    struct copies *copies;
    struct shard *shard;
    struct bulk_transfer *transfer;
};

/* It may outlive the job, which leaves `copies` NULL. */
struct served {
    struct copies *copies;
    struct shard *shard;
    bool is_handover;
};

void copies_init(struct copies *copies, struct shards *shards, struct bulk *bulk) {
    *copies = (struct copies){shards, bulk, .served = g_ptr_array_new()};
}

static void end_copy(struct copies *copies, struct shard *shard) {
    bulk_cancel(shard->copy->transfer);
    g_clear_pointer(&shard->copy, g_free);
    shard_release(copies->shards, shard);
}

static void cancel(struct copies *copies, bool only_dropped) {
    for (guint i = copies->shards->all->len; i-- > 0;) {
        struct shard *shard = copies->shards->all->pdata[i];
        if (shard->copy && (!only_dropped || shard->state == SHARD_DROPPED))
            end_copy(copies, shard);
    }
}

void copies_cancel_dropped(struct copies *copies) {
    cancel(copies, true);
}

void copies_clear(struct copies *copies) {
    cancel(copies, false);
    FOR_EACH (struct served, served, copies->served)
        served->copies = NULL;
    g_ptr_array_unref(copies->served);
    g_clear_pointer(&copies->order, message_free);
    g_free(copies->failure);
}

static uint64_t target_of(const Wire__CacheOrder *order) {
    return order && order->target ? order->target->incarnation : 0;
}

void copies_take_order(struct copies *copies, const Wire__CacheOrder *order) {
    if (target_of(order) != target_of(copies->order)) {
        cancel(copies, false);
        copies->failures = 0;
        copies->retry_ms = 0;
    }
    g_clear_pointer(&copies->order, message_free);
    copies->order = message_copy(&order->base);
}

bool copies_have_target(const struct copies *copies) {
    return target_of(copies->order);
}

const char *copies_problem(const struct copies *copies) {
    return copies->failures >= FAILURES_FOR_A_PROBLEM ? copies->failure : NULL;
}

static bool is_pending(const struct copies *copies, const struct shard *shard) {
    if (!copies_have_target(copies) || !shard_is_held(shard))
        return false;
    return copies->order->hands_over ? shard->handed_to != target_of(copies->order)
                                     : shard->wants_copy && !shard->is_copied;
}

bool copies_are_pending(const struct copies *copies) {
    FOR_EACH (struct shard, shard, copies->shards->all)
        if (is_pending(copies, shard))
            return true;
    return false;
}

static void on_copied(const struct bulk_result *result, void *self) {
    struct copy *copy = self;
    struct copies *copies = copy->copies;
    if (result->error == 0 || (result->error == -EREMOTE && result->refusal == -EEXIST)) {
        copy->shard->is_copied = true;
        copy->shard->handed_to = copies->order->hands_over ? target_of(copies->order) : 0;
        copies->failures = 0;
    } else if (clock_now_ms() >= copies->retry_ms) {
        g_free(copies->failure);
        copies->failure = g_strdup_printf(
            "cannot copy shards to host %s: %s%s", copies->order->target->host, result->why.message,
            result->error == -EREMOTE ? "" : "; open the port of its --transfer-listen");
        copies->failures++;
        copies->retry_ms = clock_now_ms() + (copies_problem(copies) ? RETRY_MS : FIRST_RETRY_MS);
    }
    copy->transfer = NULL;
    end_copy(copies, copy->shard);
    event_active(copies->shards->changed, EV_TIMEOUT, 0);
}

struct bulk_transfer *shard_transfer(struct bulk *bulk, const Wire__TransferPeer *peer,
                                     const Wire__ShardNote *note, struct bulk_request ranges,
                                     int fd, bulk_done_fn *done, void *context) {
    g_autofree uint8_t *packed = g_malloc(wire__shard_note__get_packed_size(note));
    ranges.name = SHARD_SERVICE;
    ranges.note = packed;
    ranges.note_size = wire__shard_note__pack(note, packed);
    struct bulk_peer address = bulk_peer_from_wire(peer);
    return bulk_start(bulk, &address, &ranges, fd, NEVER, done, context);
}

static void start_copy(struct copies *copies, struct shard *shard) {
    Wire__ShardNote note = WIRE__SHARD_NOTE__INIT;
    note.job = shard->name.job;
    note.commit = shard->name.commit;
    note.rank = (int)shard->name.rank;
    note.size = shard->name.size;
    note.step = shard->step;
    note.world_size = shard->world_size;
    note.latest = copies->shards->latest;
    note.kept = copies->shards->kept;
    note.n_kept = copies->shards->kept_count;
    note.is_handover = copies->order->hands_over;
    struct bulk_range all = {.length = buffer_bytes_for(shard->name.size)};
    shard->copy = g_new(struct copy, 1);
    *shard->copy = (struct copy){copies, shard_use(shard)};
    shard->copy->transfer =
        shard_transfer(copies->bulk, copies->order->target, &note,
                       (struct bulk_request){.is_send = true, .ranges = &all, .range_count = 1},
                       shard->buffer->fd, on_copied, shard->copy);
}

int64_t copies_advance(struct copies *copies) {
    if (!copies_are_pending(copies))
        return NEVER;
    if (clock_now_ms() < copies->retry_ms)
        return copies->retry_ms;
    const GPtrArray *all = copies->shards->all;
    /* Ranks no longer wait for copies that keep failing, so those must not pile up. */
    bool is_trial = copies_problem(copies);
    FOR_EACH (struct shard, shard, all)
        if (shard->copy && is_trial)
            return NEVER;
    for (guint i = all->len; i-- > 0;) {
        struct shard *shard = all->pdata[i];
        if (shard->copy || shard->state != SHARD_SEALED || !is_pending(copies, shard))
            continue;
        start_copy(copies, shard);
        if (is_trial)
            break;
    }
    return NEVER;
}

static int take_in(struct shards *shards, const Wire__ShardNote *note, int generation,
                   struct shard **ret, struct muster_error *err) {
    if (note->size == 0 || note->size > SHARD_MAX_BYTES || note->rank < 0 ||
        note->rank >= note->world_size)
        return muster_error_set(err, -EINVAL, "that is not a shard");
    /* A generation that has been replaced no longer says what may be dropped. */
    if (commit_generation(note->latest) >= generation)
        shards_note_commit(shards, note->latest, note->kept, note->n_kept);
    if (shards_is_obsolete(shards, note->commit))
        return muster_error_set(err, -EEXIST, "it has a newer commit");
    struct shard *known = shards_find(shards, note->commit, note->rank);
    if (known && shard_is_held(known))
        return muster_error_set(err, -EEXIST, "it has that shard already");
    /* Its sender has given up on it, or is no longer the only one to send it. */
    if (known)
        shard_drop(shards, known);
    struct shard model = {
        {note->job, note->commit, note->rank, note->size}, note->step, note->world_size};
    return (*ret = shards_add(shards, &model, err)) ? 0 : -ENOSPC;
}

static int lend(struct shards *shards, const Wire__ShardNote *note, struct shard **ret,
                struct muster_error *err) {
    struct shard *shard = shards_find(shards, note->commit, note->rank);
    if (!shard || !shard_is_held(shard))
        return muster_error_set(err, -ENOENT, "it no longer has that shard");
    if (shard->state != SHARD_SEALED)
        return muster_error_set(err, -EAGAIN, "that shard has no checksums yet");
    *ret = shard_use(shard);
    return 0;
}

int copies_serve(struct copies *copies, const Wire__ShardNote *note, bool is_send, int generation,
                 void **ret_tag, struct muster_error *err) {
    struct served served = {copies, NULL, note->is_handover};
    int r = is_send ? take_in(copies->shards, note, generation, &served.shard, err)
                    : lend(copies->shards, note, &served.shard, err);
    copies->has_taken_over |= r < 0 && note->is_handover;
    event_active(copies->shards->changed, EV_TIMEOUT, 0);
    if (r < 0)
        return r;
    g_ptr_array_add(copies->served, *ret_tag = g_memdup2(&served, sizeof served));
    return served.shard->buffer->fd;
}

void copies_on_served(const struct bulk_request *request, int error, void *tag, void *unused) {
    g_autofree struct served *served = tag;
    struct copies *copies = served->copies;
    if (!copies)
        return;
    if (request->is_send && error == 0)
        shard_finish(copies->shards, served->shard);
    copies->has_taken_over |= served->is_handover;
    shard_release(copies->shards, served->shard);
    g_ptr_array_remove_fast(copies->served, served);
}
