/* What a running job's pace says about its links. */
#pragma once

#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

/* Whether a stall has begun. A link that fails can leave any one rank a step behind, so it makes no
 * difference that the stall names one. */
bool symptoms_show_new_stall(struct job *job);
/* Whether there is a new reason to measure them: the job's ranks all wait for most of their time,
 * or its rate has halved. */
bool symptoms_are_new(struct core *core, struct job *job);
/* Whether each host of its generation is known to have done a step after that moment. */
bool symptoms_show_steps(const struct job *job, int64_t since_ms);
