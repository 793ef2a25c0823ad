/* Rebuilds a generation that the journal did not record, from what its agents remember.
 *
 * A node that is found runs on untouched, and its host takes no other work, until the rest have
 * dialled or their time is up. The generation then becomes the job's, and those that are missing
 * count as lost. */
#pragma once

#include "coordinator/core/model/host.h"
#include "coordinator/core/model/report.h"
#include "coordinator/core/model/state.h"

/* Between host_join and host_reconcile. */
void adoption_take_hello(struct core *core, struct host *host, const struct host_hello *hello);
void adoption_advance(struct core *core, struct job *job);
