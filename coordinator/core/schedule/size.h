/* How many ranks or hosts a job may have, and whether it may grow. */
#pragma once

#include <stdbool.h>

#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

/* The size of the job's next generation if each allocation gave `slots(allocation)`. A job's unit
 * is the rank, or with `whole_hosts` the host. */
int job_units(const struct job *job, int (*slots)(const struct allocation *));
/* What that many slots on one host count for, in the job's unit. */
int job_units_of(const struct job *job, int slots);
/* To its --multiple-of. */
int job_round_down(const struct job *job, int units);
int job_min_units(const struct job *job);
int job_max_units(const struct job *job);

bool job_may_grow(const struct job *job);
/* Whether slots that its next generation starts without can still be added. */
bool job_may_grow_later(const struct job *job);
/* Whether arrivals have had their time to share a reset, or no more could matter. */
bool job_has_settled(struct core *core, struct job *job);
/* Until when hosts that have not dialled since the restart could be running a generation of the job
 * that the journal has missed; or 0. */
int64_t job_hidden_ranks_end(const struct core *core, const struct job *job);
