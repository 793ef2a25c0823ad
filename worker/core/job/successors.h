/* How many successors a job holds, and which process goes to which slot. See struct successors. */
#pragma once

#include "worker/core/job/local_job.h"

void successors_want(struct local_job *job, int count, int at_once);
/* Their imports leave the CPU to a generation's start, and one that dies is not replaced at once.
 */
void successors_delay(struct local_job *job, int64_t now_ms);
void successor_imports(struct process *process, bool is_importing);
/* Its early interpreter has died. */
void successor_lost(struct process *process, int64_t now_ms);

int successors_wanted(const struct local_job *job);
/* Whether one more is to be spawned now. */
bool successors_are_due(const struct local_job *job, int64_t now_ms);
/* Whether the next generation would start sooner if it waited. */
bool successors_are_warming(const struct local_job *job);
/* A held process from before there was anything to import, or NULL. */
struct process *successors_find_cold(const struct local_job *job);

/* The lowest for which no process is held. */
int successors_missing_slot(const struct local_job *job);
/* The lowest in which no process has begun. */
int successors_free_slot(const struct local_job *job);
/* The held process that is to begin next, or NULL. */
struct process *successors_choose(const struct local_job *job);
