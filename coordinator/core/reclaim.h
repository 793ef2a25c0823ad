/* Gives a node from an earlier term its slots and GPUs back. */
#pragma once

#include "coordinator/core/model/allocation.h"

/* The allocator finds everything else anew, but ranks that may be running must keep their room. */
void allocation_reclaim(struct allocation *allocation);
