/* A running generation: decides when it must stop. */
#pragma once

#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

void running_advance(struct core *core, struct job *job);
