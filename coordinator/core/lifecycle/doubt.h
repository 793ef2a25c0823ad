/* Holds back a job from an earlier term until it is known what became of it. */
#pragma once

#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

/* Whether nothing may be decided about the job yet. */
bool doubt_holds_job(struct core *core, struct job *job);
/* Whether a generation that we do not know of may be running still. If not, the next one is given
 * a number that cannot have been used. */
bool doubt_holds_start(struct core *core, struct job *job);
