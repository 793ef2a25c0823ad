/* Chooses --gpus-per-rank for the jobs that were given none: 1 if the pool has GPUs for them. A 0
 * is looked at again before each generation, since hosts with GPUs may join last. */
#pragma once

#include "coordinator/core/model/state.h"

void gpu_default_choose(struct core *core);
