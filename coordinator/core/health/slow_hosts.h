/* Hosts that hold a job with --stragglers replace back. The allocator swaps them for spares, and
 * afterwards uses them only if no other host is free. */
#pragma once

#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/state.h"

/* `why` completes "host b ...". */
void slow_host_replace(struct core *core, struct allocation *allocation, const char *why);
void slow_host_clear(struct core *core, struct allocation *allocation);
