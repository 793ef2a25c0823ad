#include "coordinator/logs/state_space.h"

#include "os/clock.h"
#include "os/files.h"

#define DEFAULT_LIMIT_MAX_BYTES (16 * GIB)
#define SEGMENT_MAX_BYTES (64 * MIB)
#define SEGMENTS_IN_ALLOWANCE 16
#define BLOCK_BYTES (4 * KIB)
/* The journal's write-ahead log grows to half of this between two measurements. */
#define JOURNAL_GROWTH_BYTES (8 * MIB)
#define KEPT_FREE_BYTES (256 * MIB)
/* Logs this small are not what fills a disk, and removing them would gain little. */
#define SMALL_LOGS_BYTES (16 * MIB)
#define MEASURE_EVERY_MS SECOND_MS

struct measurement {
    char *dir;
    int64_t log_bytes, other_bytes;
    struct disk_room room;
};

static int64_t all_log_bytes(const struct state_space *space) {
    return space->log_bytes[LOG_OF_OUTPUT] + space->log_bytes[LOG_OF_TIMELINE] +
           space->log_bytes[LOG_OF_RESULTS];
}

/* For all logs together. */
static int64_t allowance(const struct state_space *space) {
    int64_t limit = space->limit;
    int64_t within_limit =
        limit - space->other_bytes - space->code_bytes - MIN(limit / 4, JOURNAL_GROWTH_BYTES);
    return MAX(MIN(within_limit, space->disk_share), space->least_allowance);
}

static void *begin_measurement(void *self) {
    const struct state_space *space = self;
    struct measurement measurement = {g_strdup(space->dir), all_log_bytes(space)};
    return g_memdup2(&measurement, sizeof measurement);
}

static void measure(void *self) {
    struct measurement *measurement = self;
    measurement->room = disk_room_at(measurement->dir);
    g_auto(GStrv) names = NULL;
    if (folder_list(measurement->dir, &names) < 0)
        return;
    for (char **name = names; *name; name++) {
        g_autofree char *path = g_build_filename(measurement->dir, *name, NULL);
        int64_t size = g_str_has_prefix(*name, POOL_TIMELINE_NAME ".") ? 0 : file_size(path);
        measurement->other_bytes += MAX(size, 0);
    }
}

/* When something else fills the disk, logs stop growing. They do not give way to it. */
static void take_measurement(void *self, void *data) {
    struct state_space *space = self;
    const struct measurement *found = data;
    int64_t at_hand = found->log_bytes + found->room.free;
    int64_t kept_free = MIN(at_hand / 4, KEPT_FREE_BYTES);
    bool was_short = space->disk_is_short;
    space->disk_is_short = found->room.size > 0 && found->room.free <= kept_free;
    if (!space->disk_is_short)
        space->disk_share = found->room.size > 0 ? at_hand - kept_free : INT64_MAX;
    else if (!was_short)
        space->disk_share = all_log_bytes(space);
    space->other_bytes = found->other_bytes;
    space->measured_ms = clock_now_ms();
    state_space_make_room(space);
}

static void measurement_free(void *self) {
    g_free(((struct measurement *)self)->dir);
    g_free(self);
}

struct state_space *state_space_new(struct disk_queue *disk, const char *dir, int64_t limit,
                                    void (*drop)(struct segment *segment)) {
    static const struct disk_task task = {begin_measurement, measure, take_measurement,
                                          measurement_free};
    int64_t half_disk = disk_room_at(dir).size / 2 ?: DEFAULT_LIMIT_MAX_BYTES;
    limit = limit ?: MIN(half_disk, DEFAULT_LIMIT_MAX_BYTES);
    struct state_space *space = g_new(struct state_space, 1);
    *space = (struct state_space){
        disk,
        g_strdup(dir),
        drop,
        limit,
        MIN(MIN(limit, half_disk) / 8, SMALL_LOGS_BYTES),
        .disk_share = INT64_MAX,
        .measurement = disk_request_new(disk, &task, space),
    };
    disk_request_post(space->measurement);
    return space;
}

void state_space_free(struct state_space *space) {
    disk_request_free(space->measurement);
    g_free(space->dir);
    g_free(space);
}

int64_t state_space_used(const struct state_space *space) {
    return all_log_bytes(space) + space->other_bytes + space->code_bytes;
}

int64_t state_space_segment_bytes(const struct state_space *space) {
    return CLAMP(allowance(space) / SEGMENTS_IN_ALLOWANCE, BLOCK_BYTES, SEGMENT_MAX_BYTES);
}

static int64_t on_disk(int64_t size) {
    return (size + BLOCK_BYTES - 1) / BLOCK_BYTES * BLOCK_BYTES;
}

void state_space_resize(struct state_space *space, struct segment *segment, int64_t size) {
    GQueue *by_age = &space->by_age[segment->kind];
    if (segment->size > 0)
        g_queue_unlink(by_age, &segment->age_link);
    space->log_bytes[segment->kind] += on_disk(size) - on_disk(segment->size);
    segment->size = size;
    space->changes++;
    segment->age_link.data = segment;
    if (size > 0)
        g_queue_push_tail_link(by_age, &segment->age_link);
}

/* Each kind is sure of a share, so that a flood of one removes nothing of the others. */
static struct segment *next_to_go(struct state_space *space) {
    static const int share_divisors[LOG_KINDS] = {2, 4, 4};
    int64_t allowed = allowance(space);
    for (int kind = 0; kind < LOG_KINDS && all_log_bytes(space) > allowed; kind++) {
        struct segment *oldest = g_queue_peek_head(&space->by_age[kind]);
        if (space->log_bytes[kind] > allowed / share_divisors[kind])
            return oldest->is_being_written ? NULL : oldest;
    }
    return NULL;
}

void state_space_make_room(struct state_space *space) {
    for (struct segment *segment; (segment = next_to_go(space));) {
        log_throttled(&space->removals, "removing the oldest logs, which may take %s of %s",
                      size_format(allowance(space)).text, space->dir);
        space->removed_bytes += segment->size;
        space->drop(segment);
    }
    if (!disk_request_is_pending(space->measurement) &&
        clock_now_ms() - space->measured_ms >= MEASURE_EVERY_MS)
        disk_request_post(space->measurement);
}
