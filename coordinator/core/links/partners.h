/* Which hosts a test of a job's links takes in. */
#pragma once

#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

/* All of the job's, or for a retest those that have failed and a few others. Since it takes three
 * to tell which end of a link is at fault, hosts that the job could use make up the number. */
GPtrArray *partners_choose(const struct core *core, const struct job *job, bool is_retest);
/* Whether they are on several machines, of which one is not held to be unreachable. */
bool partners_have_links(const struct job *job, const GPtrArray *hosts);
