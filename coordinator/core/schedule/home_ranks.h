/* Hands out home ranks: the RANK with which a process of an in-place job runs the top of its
 * script, and so seeds its generators and opens its logs. No two processes have the same one. */
#pragma once

#include <stdbool.h>

#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/report.h"

/* Gives each allocation one for each process that it may need. A replacement gets the one that is
 * free. */
void home_ranks_grant(struct job *job);
void home_ranks_take_report(struct allocation *allocation, const struct job_report *report);
/* Whether all that are in use are known, and will stay so. Until then, no process is begun. */
bool home_ranks_are_settled(const struct job *job);
/* Whether the next generation is to be in their order. With no process left, it need not be. */
bool home_ranks_set_the_order(const struct job *job);
/* Each process of the new generation has its rank for its home rank. */
void home_ranks_start_over(struct job *job);
