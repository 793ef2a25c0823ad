/* Holds a planned stop back while a rank is writing a checkpoint. No rank is told meanwhile,
 * because a sharded save needs them all. */
#pragma once

#include <stdbool.h>

#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

/* Each returns whether the stop has to wait. */
bool write_wait_begin(struct core *core, struct job *job);
bool write_wait_goes_on(struct core *core, struct job *job);
