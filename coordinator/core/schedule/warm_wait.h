/* A reset that can be put off waits for the imports of the next generation's hosts, while the
 * job trains on. */
#pragma once

#include <stdbool.h>

#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

/* Whether the reset that a running job is due for has to wait. */
bool warm_wait_holds_growth(struct core *core, struct job *job);
bool warm_wait_holds_shrink(struct core *core, struct job *job);
