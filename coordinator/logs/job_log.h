/* Output and events, as a run of frames in the files <name>.<offset> of one folder. It keeps
 * the newest 256 MiB. It holds no descriptor between calls, since there may be many jobs. */
#pragma once

#include "os/log.h"
#include "proto/message.h"

struct job_log;

/* Goes on from the files that are there. Failed writes are logged through `complaints`. */
struct job_log *job_log_new(const char *dir, const char *name, struct log_throttle *complaints);
/* Cuts off a frame that a crash left unfinished. `visit`, if any, sees the newest entries. */
void job_log_recover(struct job_log *log, void (*visit)(const Wire__Message *entry, void *context),
                     void *context);
void job_log_free(struct job_log *log);

void job_log_add(struct job_log *log, const ProtobufCMessage *body);
/* Writes what has been added. What the disk refuses is dropped, and the gap marked later. */
void job_log_flush(struct job_log *log);

uint64_t job_log_end(const struct job_log *log);
/* Reads from *offset, having moved that past anything that is gone. Returns 0 at the end. */
size_t job_log_read(const struct job_log *log, uint64_t *offset, uint8_t *out, size_t room);
