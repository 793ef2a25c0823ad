/* A log that commands can follow, each at its own pace, from the files. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "coordinator/core/model/job.h"
#include "coordinator/logs/job_log.h"
#include "proto/link.h"

struct stream {
    const struct job *job; /* Whose end is the stream's; NULL if it has none. */
    struct job_log *log;
    struct disk_queue *disk;
    GPtrArray *followers;
    uint64_t inherited_end; /* What earlier coordinators wrote beyond this is lost. */
    bool has_ended;
};

/* Zero-initialised, it follows nothing. */
struct follower {
    struct stream *stream;
    struct link *link;
    struct disk_request *read;
    uint64_t term, offset;
    uint64_t last_offset; /* At which to end though the job has not. */
    bool seeks_present;   /* That offset is known once the writes ahead of it are done. */
    bool skips_log;
    bool is_refused; /* Its stream is gone. It has been told, and its link is to be closed. */
};

/* Takes over the log. */
struct stream *stream_new(struct disk_queue *disk, struct job_log *log, const struct job *job);
void stream_free(struct stream *stream);
/* As job_log_recover. */
void stream_recover(struct stream *stream, void (*visit)(const Wire__Message *entry, void *context),
                    void *context);
void stream_add(struct stream *stream, const ProtobufCMessage *body);
/* Followers get the job's end once they have had all that was added. */
void stream_end(struct stream *stream);

void follower_start(struct follower *follower, struct link *link, struct stream *stream,
                    const Wire__Follow *follow, uint64_t term);
/* Sends what is due, unless the link is still busy. */
void follower_feed(struct follower *follower);
void follower_stop(struct follower *follower);
