/* Decides how many slots each job has on each host. Jobs keep what they run on; minimums are
 * granted by priority and then in order of submission, all or nothing; then the surplus is shared
 * out. */
#pragma once

#include "coordinator/core/model/state.h"

void allocate(struct core *core);
