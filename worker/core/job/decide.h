/* What a job calls for next: endings first, then the store, local ranks, and getting ready. */
#pragma once

#include "worker/core/action.h"
#include "worker/core/job/local_job.h"

struct agent_action local_job_next(struct local_job *job, int64_t now_ms);
