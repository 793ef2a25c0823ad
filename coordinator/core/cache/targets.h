/* Where each host copies its shards to, and when one that is leaving has handed them over. */
#pragma once

#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/job.h"

void targets_advance(struct core *core, struct job *job);
/* Whether it is leaving, and still has shards that no other host has. */
bool host_is_handing_over(const struct host *host);
