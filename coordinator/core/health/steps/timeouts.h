/* When a collective's own time-out ends the ranks that wait in it, finds the rank that they waited
 * for. blame.c makes that the root cause. */
#pragma once

#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

/* For a generation whose only errors say that a peer went away. */
void timeouts_find_cause(struct core *core, struct job *job);
