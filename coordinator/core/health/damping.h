/* Keeps hosts that come and go from taking a job's training time. It goes by the job's own
 * history, since such hosts may have a new name each time. */
#pragma once

#include <stdint.h>

#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

/* A generation has been formed. */
void damping_note_start(struct core *core, struct job *job);
/* Its ranks have stopped. */
void damping_note_stop(struct job *job);
/* From when the job may reset to take the slots that have been ready since `settling_since_ms`. */
int64_t damping_ends_ms(const struct job *job);
