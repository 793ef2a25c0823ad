/* Output and events, as a run of frames in the files <name>.<offset> of one folder. It keeps the
 * newest 256 MiB, or less if the state directory is short of room. It is written and read off the
 * loop, and holds no descriptor in between, since there may be many jobs. */
#pragma once

#include "coordinator/logs/log_piece.h"
#include "coordinator/logs/state_space.h"
#include "proto/message.h"

struct job_log;

/* Goes on from `files`, the names in the folder, or from nothing if that is NULL. */
struct job_log *job_log_new(struct state_space *space, enum log_kind kind, const char *dir,
                            const char *name, char *const *files);
/* Cuts off a frame that a crash left unfinished. `visit`, if any, sees the newest entries. It waits
 * for the disk, and must precede any write. */
void job_log_recover(struct job_log *log, void (*visit)(const Wire__Message *entry, void *context),
                     void *context);
/* Its files stay. What is not written yet is lost. */
void job_log_free(struct job_log *log);
/* For state_space_new. */
void job_log_drop_segment(struct segment *segment);
char *job_log_segment_path(const struct segment *segment);

/* `on_written` follows each write, whether or not it has failed. */
void job_log_observe(struct job_log *log, void (*on_written)(void *context), void *context);
/* It is written soon. What the disk refuses is dropped, and the gap marked later. */
void job_log_add(struct job_log *log, const ProtobufCMessage *body);
/* Writes though nothing was added, which makes the folder and marks such a gap. */
void job_log_flush(struct job_log *log);
/* Dropped, with no mark so far. */
size_t job_log_unmarked_bytes(const struct job_log *log);
bool job_log_is_writing(const struct job_log *log);

/* Of what has been written. All before the start has been removed. */
uint64_t job_log_start(const struct job_log *log);
uint64_t job_log_end(const struct job_log *log);
/* The start of the file that holds that offset, where a frame is sure to begin. */
uint64_t job_log_file_start(const struct job_log *log, uint64_t offset);
/* The last start of a file, and so of a frame, that is at least `bytes` before the end. */
uint64_t job_log_near_end(const struct job_log *log, uint64_t bytes);

/* For the `begin` of a disk_task. The piece has all that was added before that was posted. */
struct log_piece *job_log_locate(const struct job_log *log, uint64_t offset, size_t room);
struct log_piece *job_log_locate_tail(const struct job_log *log, size_t room);
