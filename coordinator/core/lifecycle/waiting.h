/* A job between generations: it starts the next, waits, or runs out of time. */
#pragma once

#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

void waiting_advance(struct core *core, struct job *job);
/* Tells people of the start or the reset, once. */
void generation_announce(struct core *core, struct job *job);
