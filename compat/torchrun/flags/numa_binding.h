/* --numa-binding. As in torchrun, a local rank goes with the visible GPU of that index. */
#pragma once

#include <glib.h>

#include "common/error.h"

/* For each local rank a list of CPUs, or NULL and a warning if it cannot be pinned. Only a wrong
 * `mode` is an error. Without any, `ret_cpus` is left alone. */
int numa_binding_read(const char *mode, int nproc, GPtrArray **ret_cpus, struct muster_error *err);
