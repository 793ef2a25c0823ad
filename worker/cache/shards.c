#include "worker/cache/shards.h"

#include <errno.h>
#include <fcntl.h>

#include "common/each.h"
#include "os/background.h"
#include "os/cleanup.h"
#include "os/clock.h"
#include "os/disk/size.h"
#include "worker/machine/limits.h"

#define PAGE_BYTES 4096
/* A shard's size varies a little from one commit to the next. */
#define SLACK_SHARE 128
/* By default a job may have half of the host's memory, while a tenth stays available. */
#define DEFAULT_SHARE 2
#define RESERVED_SHARE 10

void shards_init(struct shards *shards, struct event_base *base, struct event *changed,
                 int64_t limit) {
    *shards = (struct shards){base, changed, limit, g_ptr_array_new(), g_ptr_array_new()};
}

static void destroy(struct shards *shards, struct buffer *buffer) {
    shards->bytes -= buffer->bytes;
    buffer_destroy(shards->base, buffer->fd);
    g_free(buffer);
}

static void destroy_free_buffers(struct shards *shards, uint64_t before_commit) {
    for (guint i = shards->free_buffers->len; i-- > 0;) {
        const struct buffer *buffer = shards->free_buffers->pdata[i];
        if (buffer->commit < before_commit)
            destroy(shards, g_ptr_array_remove_index(shards->free_buffers, i));
    }
}

void shards_clear(struct shards *shards) {
    FOR_EACH (struct shard, shard, shards->all) {
        background_abandon(shard->sealing);
        destroy(shards, shard->buffer);
        g_free(shard);
    }
    destroy_free_buffers(shards, UINT64_MAX);
    g_ptr_array_unref(shards->all);
    g_ptr_array_unref(shards->free_buffers);
}

struct shard *shards_find(const struct shards *shards, uint64_t commit, uint64_t rank) {
    FOR_EACH (struct shard, shard, shards->all)
        if (shard->name.commit == commit && shard->name.rank == rank &&
            shard->state != SHARD_DROPPED)
            return shard;
    return NULL;
}

bool shard_is_held(const struct shard *shard) {
    return shard->state == SHARD_FINISHED || shard->state == SHARD_SEALED;
}

static void set_state(struct shards *shards, struct shard *shard, enum shard_state state) {
    shard->state = state;
    event_active(shards->changed, EV_TIMEOUT, 0);
}

void shard_drop(struct shards *shards, struct shard *shard) {
    set_state(shards, shard, SHARD_DROPPED);
    if (shard->users > 0)
        return;
    g_ptr_array_add(shards->free_buffers, shard->buffer);
    g_ptr_array_remove(shards->all, shard);
    g_free(shard);
}

struct shard *shard_use(struct shard *shard) {
    shard->users++;
    return shard;
}

void shard_release(struct shards *shards, struct shard *shard) {
    shard->users--;
    if (!shard_is_held(shard))
        shard_drop(shards, shard);
}

bool shards_is_obsolete(const struct shards *shards, uint64_t commit) {
    for (size_t i = 0; i < shards->kept_count; i++)
        if (shards->kept[i] == commit)
            return false;
    return commit < shards->latest;
}

uint64_t shards_floor(const struct shards *shards) {
    uint64_t floor = shards->latest;
    for (size_t i = 0; i < shards->kept_count; i++)
        floor = MIN(floor, shards->kept[i]);
    return floor;
}

/* A BEGIN that waits comes here after each change, so dropping one again would never end. */
static void drop_obsolete(struct shards *shards) {
    for (guint i = shards->all->len; i-- > 0;) {
        struct shard *shard = shards->all->pdata[i];
        if (shard->state != SHARD_DROPPED && shards_is_obsolete(shards, shard->name.commit))
            shard_drop(shards, shard);
    }
}

void shards_note_commit(struct shards *shards, uint64_t commit, const uint64_t *kept,
                        size_t kept_count) {
    if (commit <= shards->latest)
        return;
    /* These were made for an earlier generation, and a whole commit of this one had no use for
     * them. */
    if (commit_generation(commit) == commit_generation(shards->latest))
        destroy_free_buffers(shards, commit_id(commit_generation(commit), 0));
    shards->latest = commit;
    shards->kept_count = MIN(kept_count, COMMITS_KEPT_MAX);
    for (size_t i = 0; i < shards->kept_count; i++)
        shards->kept[i] = kept[i];
    drop_obsolete(shards);
}

void shards_keep_only(struct shards *shards, uint64_t commit, const uint64_t *kept,
                      size_t kept_count) {
    if (commit != shards->latest)
        return;
    for (size_t i = shards->kept_count; i-- > 0;) {
        bool stays = false;
        for (size_t j = 0; j < kept_count; j++)
            stays |= kept[j] == shards->kept[i];
        if (!stays)
            shards->kept[i] = shards->kept[--shards->kept_count];
    }
    drop_obsolete(shards);
}

void shards_drop_before(struct shards *shards, uint64_t commit) {
    for (guint i = shards->all->len; i-- > 0;) {
        struct shard *shard = shards->all->pdata[i];
        if (shard->name.commit < commit)
            shard_drop(shards, shard);
    }
    if (shards->all->len == 0)
        destroy_free_buffers(shards, UINT64_MAX);
}

static bool was_for_same_rank(const struct buffer *buffer, const struct shard *shard) {
    return buffer->rank == shard->name.rank && buffer->is_own == shard->is_own;
}

/* A rank gets its own buffers back, since a page that it has mapped already costs it no fault. */
static struct buffer *reuse_buffer(struct shards *shards, const struct shard *shard) {
    uint64_t needed = buffer_bytes_for(shard->name.size);
    struct buffer *best = NULL;
    for (guint i = shards->free_buffers->len; i-- > 0;) {
        struct buffer *buffer = shards->free_buffers->pdata[i];
        bool fits = buffer->bytes >= needed && buffer->bytes / 2 <= needed + PAGE_BYTES;
        if (was_for_same_rank(buffer, shard) && !fits)
            destroy(shards, g_ptr_array_remove_index(shards->free_buffers, i));
        else if (fits && !(best && was_for_same_rank(best, shard)) &&
                 (was_for_same_rank(buffer, shard) ||
                  commit_generation(buffer->commit) < commit_generation(shard->name.commit)))
            best = buffer;
    }
    g_ptr_array_remove(shards->free_buffers, best);
    return best;
}

/* `returned` has only just been given back, so the kernel may not count it as available yet. */
static int check_room(const struct shards *shards, uint64_t bytes, uint64_t returned,
                      struct muster_error *err) {
    if (shards->limit < 0)
        return muster_error_set(err, -ENOSPC, "--checkpoint-memory is 0");
    struct memory memory = limits_memory("/");
    uint64_t limit = (uint64_t)shards->limit ?: memory.total / DEFAULT_SHARE;
    if (shards->bytes + bytes > limit)
        return muster_error_set(
            err, -ENOSPC,
            "a shard of %s does not fit beside %s within --checkpoint-memory of %s%s; allow six "
            "times the size of a host's shards",
            size_format((int64_t)bytes).text, size_format((int64_t)shards->bytes).text,
            size_format((int64_t)limit).text, shards->limit ? "" : ", half of the host's memory");
    uint64_t wanted = bytes + (shards->limit ? 0 : memory.total / RESERVED_SHARE);
    FOR_EACH (struct shard, shard, shards->all)
        wanted += shard->buffer->is_touched ? 0 : shard->buffer->bytes;
    if (wanted > memory.available + returned)
        return muster_error_set(err, -ENOSPC,
                                "a shard of %s does not fit, since the host has only %s of memory "
                                "available; free some, or use more hosts",
                                size_format((int64_t)bytes).text,
                                size_format((int64_t)memory.available).text);
    return 0;
}

static bool drop_a_copy(struct shards *shards) {
    for (guint i = shards->all->len; i-- > 0;) {
        struct shard *shard = shards->all->pdata[i];
        if (!shard->is_own && shard->users == 0) {
            shard_drop(shards, shard);
            return true;
        }
    }
    return false;
}

static struct buffer *make_buffer(struct shards *shards, const struct shard *shard,
                                  struct muster_error *err) {
    uint64_t bytes = buffer_bytes_for(shard->name.size), before = shards->bytes;
    bytes = ((bytes + bytes / SLACK_SHARE) / PAGE_BYTES + 1) * PAGE_BYTES;
    while (check_room(shards, bytes, before - shards->bytes, err) < 0) {
        if (shards->free_buffers->len == 0 && !(shard->is_own && drop_a_copy(shards)))
            return NULL;
        destroy(shards, g_ptr_array_remove_index(shards->free_buffers, 0));
    }
    int fd = buffer_create(bytes);
    if (fd < 0) {
        muster_error_errno(err, -fd, "cannot make shared memory for a shard");
        return NULL;
    }
    shards->bytes += bytes;
    struct buffer buffer = {fd, ++shards->last_buffer_id, bytes};
    return g_memdup2(&buffer, sizeof buffer);
}

struct shard *shards_add(struct shards *shards, const struct shard *model,
                         struct muster_error *err) {
    struct buffer *buffer = reuse_buffer(shards, model) ?: make_buffer(shards, model, err);
    if (!buffer)
        return NULL;
    buffer->commit = model->name.commit;
    buffer->rank = model->name.rank;
    buffer->is_own = model->is_own;
    struct shard *shard = g_new(struct shard, 1);
    *shard = (struct shard){model->name, model->step, model->world_size, model->is_own,
                            SHARD_OPEN,  buffer,      .users = 1};
    g_ptr_array_add(shards->all, shard);
    return shard;
}

/* The thread has a descriptor of its own, since the job may end under it. */
struct sealing {
    int fd;
    struct shard_name name;
    bool has_worked;
    struct shards *shards;
    struct shard *shard;
};

static void seal(void *self) {
    struct sealing *sealing = self;
    sealing->has_worked = buffer_write_checksums(sealing->fd, &sealing->name);
}

static void on_sealed(void *self) {
    const struct sealing *sealing = self;
    struct shard *shard = sealing->shard;
    shard->sealing = NULL;
    if (shard->state == SHARD_FINISHED)
        set_state(sealing->shards, shard, sealing->has_worked ? SHARD_SEALED : SHARD_DROPPED);
    shard_release(sealing->shards, shard);
}

static void sealing_free(void *self) {
    muster_close(&((struct sealing *)self)->fd);
    g_free(self);
}

void shard_finish(struct shards *shards, struct shard *shard) {
    static const struct background_task task = {seal, on_sealed, sealing_free};
    shard->buffer->is_touched = true;
    if (shard->state != SHARD_OPEN)
        return;
    shard->finished_ms = clock_now_ms();
    set_state(shards, shard, shard->is_own ? SHARD_FINISHED : SHARD_SEALED);
    if (!shard->is_own)
        return;
    struct sealing sealing = {fcntl(shard->buffer->fd, F_DUPFD_CLOEXEC, 0), shard->name, false,
                              shards, shard};
    shard->sealing = background_start(shards->base, &task, g_memdup2(&sealing, sizeof sealing),
                                      &(struct muster_error){0});
    if (shard->sealing)
        shard_use(shard);
    else
        shard_drop(shards, shard);
}
