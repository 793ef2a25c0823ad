#include "worker/cache/reading.h"

#include <errno.h>
#include <fcntl.h>

#include "os/background.h"
#include "os/cleanup.h"
#include "os/clock.h"
#include "worker/cache/copies.h"
#include "worker/uplink.h"

/* The coordinator may not have heard yet where a shard has been handed over to. */
#define LOOKUPS_MAX 3
#define LOOKUP_PAUSE_MS 300
#define LOOKUP_REPEAT_MS SECOND_MS

enum stage { STAGE_LOCAL, STAGE_LOCATING, STAGE_FETCHING, STAGE_VERIFYING, STAGE_DONE };

struct reading {
    struct agent_services *services;
    struct shards *shards;
    struct shard_name name;
    Rank__CacheCall *call;
    enum stage stage;

    struct shard *local;
    int fetched_fd;
    GArray *blocks;
    struct background *verifying;

    int lookups;
    int64_t lookup_ms;
    Wire__Holders *holders;
    size_t holders_tried;
    struct bulk_transfer *transfer;

    struct muster_error why;
    struct reading_result result;
};

struct reading *reading_new(struct agent_services *services, struct shards *shards, uint64_t job,
                            const Rank__CacheCall *call) {
    struct reading *reading = g_new(struct reading, 1);
    *reading = (struct reading){services,
                                shards,
                                {job, call->commit, call->rank},
                                message_copy(&call->base),
                                .fetched_fd = -1,
                                .result = {-ENOENT, reading->why.message, -1}};
    muster_error_format(&reading->why, "no host has the shard of rank %d", call->rank);
    return reading;
}

static void let_go(struct reading *reading) {
    background_abandon(g_steal_pointer(&reading->verifying));
    bulk_cancel(g_steal_pointer(&reading->transfer));
    g_clear_pointer(&reading->blocks, g_array_unref);
    if (reading->local)
        shard_release(reading->shards, g_steal_pointer(&reading->local));
    if (reading->fetched_fd >= 0)
        buffer_destroy(reading->shards->base, g_steal_fd(&reading->fetched_fd));
}

void reading_free(struct reading *reading) {
    let_go(reading);
    g_clear_pointer(&reading->holders, message_free);
    message_free(reading->call);
    g_free(reading);
}

const struct reading_result *reading_result(const struct reading *reading) {
    return reading->stage == STAGE_DONE ? &reading->result : NULL;
}

static void enter(struct reading *reading, enum stage stage) {
    reading->stage = stage;
    event_active(reading->shards->changed, EV_TIMEOUT, 0);
}

/* This source is no good. Corruption is what the rank hears of, if there was any. */
static void pass_over(struct reading *reading, int error, const char *trouble) {
    if (reading->result.error != -EBADMSG) {
        reading->result.error = error;
        muster_error_format(
            &reading->why, "the shard of rank %d on host %s %s", reading->call->rank,
            reading->local ? reading->services->options->name
                           : reading->holders->hosts[reading->holders_tried - 1]->host,
            trouble);
    }
    let_go(reading);
    enter(reading, STAGE_LOCATING);
}

struct check {
    int fd;
    struct shard_name name;
    GArray *blocks;
    bool has_passed;
    struct reading *reading;
};

static void run_check(void *self) {
    struct check *check = self;
    check->has_passed = buffer_verify(check->fd, &check->name, check->blocks);
}

static void on_checked(void *self) {
    const struct check *check = self;
    struct reading *reading = check->reading;
    reading->verifying = NULL;
    if (check->has_passed) {
        int fd = reading->local ? reading->local->buffer->fd : reading->fetched_fd;
        reading->result = (struct reading_result){0, "", fd, reading->name.size};
        enter(reading, STAGE_DONE);
        return;
    }
    if (reading->local)
        shard_drop(reading->shards, reading->local);
    pass_over(reading, -EBADMSG, "does not match its checksums");
}

static void check_free(void *self) {
    struct check *check = self;
    muster_close(&check->fd);
    g_array_unref(check->blocks);
    g_free(check);
}

static void verify(struct reading *reading, int fd) {
    static const struct background_task task = {run_check, on_checked, check_free};
    struct check check = {fcntl(fd, F_DUPFD_CLOEXEC, 0), reading->name,
                          g_array_ref(reading->blocks), .reading = reading};
    reading->stage = STAGE_VERIFYING;
    reading->verifying = background_start(
        reading->shards->base, &task, g_memdup2(&check, sizeof check), &(struct muster_error){0});
    if (!reading->verifying)
        pass_over(reading, -EIO, "cannot be checked, since no thread or file descriptor is free");
}

static void choose_blocks(struct reading *reading, uint64_t size) {
    reading->name.size = size;
    reading->blocks = buffer_blocks(size, reading->call->ranges, reading->call->n_ranges / 2);
}

static void on_fetched(const struct bulk_result *result, void *self) {
    struct reading *reading = self;
    reading->transfer = NULL;
    if (result->error == 0) {
        verify(reading, reading->fetched_fd);
        return;
    }
    /* The holder is at work on the checksums, which ends soon. */
    reading->lookups -= result->error == -EREMOTE && result->refusal == -EAGAIN;
    g_autofree char *trouble = g_strconcat("cannot be fetched: ", result->why.message, NULL);
    pass_over(reading, -EHOSTUNREACH, trouble);
}

static void fetch(struct reading *reading, const Wire__TransferPeer *holder) {
    uint64_t size = reading->holders->size, bytes = buffer_bytes_for(size);
    reading->fetched_fd = buffer_create(bytes);
    if (reading->fetched_fd < 0) {
        pass_over(reading, -EIO, "cannot be fetched, since no file descriptor is free");
        return;
    }
    choose_blocks(reading, size);
    g_autoptr(GArray) ranges = g_array_copy(reading->blocks);
    struct bulk_range checksums = {size, bytes - size, size};
    g_array_append_val(ranges, checksums);
    Wire__ShardNote note = WIRE__SHARD_NOTE__INIT;
    note.job = reading->name.job;
    note.commit = reading->name.commit;
    note.rank = reading->call->rank;
    reading->stage = STAGE_FETCHING;
    reading->transfer =
        shard_transfer(reading->services->bulk, holder, &note,
                       (struct bulk_request){.ranges = (struct bulk_range *)ranges->data,
                                             .range_count = ranges->len},
                       reading->fetched_fd, on_fetched, reading);
}

static void look_here(struct reading *reading) {
    struct shard *shard = shards_find(reading->shards, reading->name.commit, reading->name.rank);
    if (!shard || shard->state == SHARD_OPEN) {
        reading->stage = STAGE_LOCATING;
    } else if (shard->state == SHARD_SEALED) {
        reading->local = shard_use(shard);
        choose_blocks(reading, shard->name.size);
        verify(reading, shard->buffer->fd);
    }
}

static int64_t look_elsewhere(struct reading *reading) {
    if (reading->holders && reading->holders_tried < reading->holders->n_hosts) {
        fetch(reading, reading->holders->hosts[reading->holders_tried++]);
        return NEVER;
    }
    if (reading->holders) {
        g_clear_pointer(&reading->holders, message_free);
        reading->lookup_ms = clock_now_ms() + LOOKUP_PAUSE_MS;
        if (++reading->lookups >= LOOKUPS_MAX) {
            reading->stage = STAGE_DONE;
            return NEVER;
        }
    }
    if (clock_now_ms() >= reading->lookup_ms) {
        Wire__Locate locate = WIRE__LOCATE__INIT;
        locate.job = reading->name.job;
        locate.commit = reading->name.commit;
        locate.rank = reading->call->rank;
        uplink_send(reading->services->uplink, &locate.base);
        reading->lookup_ms = clock_now_ms() + LOOKUP_REPEAT_MS;
    }
    return reading->lookup_ms;
}

int64_t reading_advance(struct reading *reading) {
    if (reading->stage == STAGE_LOCAL)
        look_here(reading);
    return reading->stage == STAGE_LOCATING ? look_elsewhere(reading) : NEVER;
}

void reading_take_holders(struct reading *reading, const Wire__Holders *holders) {
    if (reading->stage != STAGE_LOCATING || reading->holders ||
        holders->commit != reading->name.commit || holders->rank != reading->call->rank ||
        holders->size > SHARD_MAX_BYTES)
        return;
    reading->holders = message_copy(&holders->base);
    reading->holders_tried = 0;
    enter(reading, STAGE_LOCATING);
}

void reading_abort(struct reading *reading) {
    if (reading->stage != STAGE_LOCATING && reading->stage != STAGE_FETCHING)
        return;
    let_go(reading);
    reading->result.error =
        muster_error_set(&reading->why, -ECONNABORTED, "the generation has ended");
    enter(reading, STAGE_DONE);
}
