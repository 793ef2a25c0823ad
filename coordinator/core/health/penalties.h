/* What a failure costs: the job's count, and the host's cooldown. And how both are forgiven. */
#pragma once

#include "coordinator/core/model/failure.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

/* Takes over the failure, and counts it against the job and the host. The job is in
 * PHASE_WAITING, and may fail. */
void penalties_apply(struct core *core, struct job *job, struct failure *failure);
void penalties_advance(struct core *core, struct job *job);
/* When the running generation will have got past the point at which the last one failed. */
int64_t penalties_refund_ms(const struct job *job);
/* Whether the job has no failure to spare until then, so that growth could end it. */
bool penalties_delay_growth(const struct job *job);
