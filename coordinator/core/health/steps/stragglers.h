/* Tells of ranks that keep their peers waiting in step after step, and has their hosts replaced if
 * the job wants that. */
#pragma once

#include "coordinator/core/model/job.h"
#include "coordinator/core/model/pace.h"
#include "coordinator/core/model/state.h"

void stragglers_take_samples(struct core *core, struct job *job, int rank,
                             const struct rank_pace_report *report);
/* The share of its time that the job loses to them now. */
double stragglers_cost(const struct job *job);
