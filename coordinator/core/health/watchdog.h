/* Finds out whether a generation that has gone quiet is hung, and which rank the rest wait for. */
#pragma once

#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

/* One of its ranks has printed or reported something. */
void core_job_spoke(struct core *core, struct job *job);
void watchdog_advance(struct core *core, struct job *job);
void member_survey(struct core *core, struct member *member);
