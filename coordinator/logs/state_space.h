/* Keeps the state directory within its limit, and keeps logs from taking the last of its disk,
 * which the journal needs. It counts the logs' files, and says which of them must go. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "coordinator/logs/disk_queue.h"
#include "os/disk/size.h"
#include "os/log.h"

#define POOL_TIMELINE_NAME "events"

enum log_kind { LOG_OF_OUTPUT, LOG_OF_TIMELINE, LOG_OF_RESULTS, LOG_KINDS };

/* One file of a log. */
struct segment {
    struct job_log *log;
    enum log_kind kind;
    uint64_t offset; /* In the log. */
    int64_t size;
    bool is_being_written;
    GList age_link;
};

struct state_space {
    struct disk_queue *disk;
    char *dir;
    void (*drop)(struct segment *segment); /* It must resize it to 0. */
    int64_t limit;
    int64_t least_allowance;
    int64_t other_bytes; /* Mostly the journal's. */
    int64_t code_bytes;  /* The archives of jobs' files. */
    int64_t disk_share;  /* What logs may have of the disk. */
    bool disk_is_short;  /* So they do not grow. */
    GQueue by_age[LOG_KINDS];
    int64_t log_bytes[LOG_KINDS];
    uint64_t changes;        /* Of any segment's size or any archive, so far. */
    int64_t removed_bytes;   /* For room, so far. */
    int64_t unwritten_bytes; /* Of all logs. */
    struct log_throttle write_failures, removals;
    struct disk_request *measurement;
    int64_t measured_ms;
};

/* A `limit` of 0 stands for one that fits the disk. */
struct state_space *state_space_new(struct disk_queue *disk, const char *dir, int64_t limit,
                                    void (*drop)(struct segment *segment));
void state_space_free(struct state_space *space);

/* Of the whole directory. */
int64_t state_space_used(const struct state_space *space);
/* The size at which a log should begin another segment. */
int64_t state_space_segment_bytes(const struct state_space *space);
/* It also makes the segment the newest. */
void state_space_resize(struct state_space *space, struct segment *segment, int64_t size);
/* Drops the oldest segments until the rest fit, and has the disk measured now and then. */
void state_space_make_room(struct state_space *space);
