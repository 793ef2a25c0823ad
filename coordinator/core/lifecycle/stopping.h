/* Ends a generation's ranks, and only then decides what caused that and what it costs. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

/* `reason` is NULL for a failure. */
void stop_begin(struct core *core, struct job *job, bool is_planned, const char *reason);
/* Begins the stop of a job that has been given its outcome while its ranks run. */
void stop_for_outcome(struct core *core, struct job *job);
/* Brings forward the moment at which ranks that are still there are killed. */
void stop_kill_by(struct core *core, struct job *job, int64_t kill_ms);
void stopping_advance(struct core *core, struct job *job);
