/* What the coordinator keeps of each job outside its core: the spec, the datasets, and a folder of
 * logs. Also the timeline of the whole pool. */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"
#include "coordinator/logs/stream.h"
#include "os/log.h"
#include "proto/message.h"

#define STREAM_COUNT (WIRE__FOLLOW__STREAM__RESULTS + 1)

struct job_record {
    const struct job *job;
    Wire__JobSpec *spec;
    char *dir;
    struct stream *streams[STREAM_COUNT]; /* By Wire__Follow__Stream. */
    json_t *datasets;
    char *seal;         /* For its starts. NULL before the first. */
    GHashTable *logged; /* The last sequence number in its log, by incarnation. NULL at first. */
    /* `logged` has been read from the log. It then outlasts the job, since the core does not know
     * what it took from a host that has yet to come back. */
    bool was_recovered;
};

struct job_records {
    struct disk_queue *disk;
    struct state_space *space;
    char *dir;
    GHashTable *by_key;
    GHashTable *unclaimed; /* By id: the logs in a folder that no job has. They count too. */
    struct stream *timeline;
    bool was_used;                /* By an earlier coordinator, */
    unsigned last_id_found;       /* whose highest job id this is. */
    struct disk_request *removal; /* Pending until removed jobs' folders are gone, */
    struct event *on_removed;     /* which activates this. */
};

/* `max_state_bytes` may be 0, for a limit that fits the disk. */
struct job_records *job_records_open(struct event_base *base, const char *state_dir,
                                     int64_t max_state_bytes, struct event *on_removed,
                                     struct muster_error *err);
/* Returns once all is written. Accepts NULL. */
void job_records_free(struct job_records *records);

/* Both take over `spec`. */
void job_records_create(struct job_records *records, const struct job *job, Wire__JobSpec *spec);
/* After a restart. It repairs the logs, and tells the core which events are in them. */
struct job_record *job_records_restore(struct job_records *records, struct core *core,
                                       const struct job *job, Wire__JobSpec *spec);
/* With its folder. */
void job_records_remove(struct job_records *records, struct job_record *record);

struct job_record *job_records_find(const struct job_records *records, uint64_t key);
/* By id or by --name. Of several with a name it takes the one that has not ended or, if all have,
 * the latest. Returns -ENOTUNIQ if that leaves a choice, or if `must_be_only` and several have the
 * name. It never finds a job that is pending. If `account` is not NULL and has a job of that name,
 * other people's do not count. */
int job_records_find_named(const struct job_records *records, const char *name, const char *account,
                           bool must_be_only, struct job_record **ret, struct muster_error *err);

/* Returns whether it has added to `datasets`. */
bool job_record_add_output(struct job_record *record, const Wire__Output *output);
void job_record_add_event(struct job_record *record, const Wire__Event *event);
/* Tells its followers that it has ended. */
void job_record_end(struct job_record *record);
