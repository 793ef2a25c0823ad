/* Records what a process says through libmuster. It outlives a generation by leaving it, and
 * joining the next. */
#pragma once

#include "worker/core/job/local_job.h"

void process_joined(struct process *process);
/* `error` is NULL for a rank that leaves because it was asked to. */
void process_left(struct process *process, const char *error, bool lost_peer, int64_t rejoin_by_ms);
/* It has begun a step of its reset sequence. A deadline of 0 says that one has failed. */
void process_stepped(struct process *process, int64_t deadline_ms);
void process_keep(struct process *process, bool home_ranks, int size);
void process_exiting(struct process *process);
void process_resumed(struct process *process);
void process_closed(struct process *process, int64_t now_ms);

/* Takes back the local rank of one that has not been admitted to it yet. */
void process_unassign(struct process *process);
