/* Host names with ranges of numbers, as Slurm writes them: node[01-04,09] or rack[1-2]-gpu[0-7]. */
#pragma once

#include <glib.h>

#include "common/error.h"

/* Adds each name to `names`, in order, and takes their number off `*room`. */
int host_ranges_expand(const char *pattern, GPtrArray *names, int *room, struct muster_error *err);
