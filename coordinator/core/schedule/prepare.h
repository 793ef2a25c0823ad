/* Asks agents to have ranks ready for the slots that a job is granted, and on spare hosts. */
#pragma once

#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

/* Brings every agent's ready ranks in line with the job's grants. */
void allocations_prepare(struct core *core, struct job *job);
