/* Chooses which of a host's GPUs go with the slots that a job is granted there. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "coordinator/core/model/allocation.h"

void allocation_drop_gpus(struct allocation *allocation);
void allocation_take_gpus(struct allocation *allocation);
bool allocation_is_granted_gpu(const struct allocation *allocation, const char *id);
/* Of `count` that it is granted, those of its survivors for choice. NULL-terminated. */
char **allocation_gpu_ids(const struct allocation *allocation, guint count);
