/* Which process has which local rank. A process's home rank is the RANK that it begins with, and
 * the coordinator grants those. */
#pragma once

#include "worker/core/job/local_job.h"

void assign_rank(struct process *process, struct local_rank *rank);
void unassign_rank(struct process *process);
/* Gives the processes that have begun their local ranks in a new generation. */
void assign_survivors(struct local_job *job, int first_rank, bool serves_store,
                      bool is_in_home_order);
/* The generation cannot start here after all. Takes back those that nobody has entered. */
void unassign_survivors(struct local_job *job);

/* The first that is granted, is above `above`, and is no process's. */
int unused_home_rank(const struct local_job *job, int above);
/* Fills `ret`, which has room for every process, with those to report. Returns how many. */
size_t local_job_home_ranks(const struct local_job *job, int *ret);
