/* How a job ended, as commands and dedicated agents are told. The messages borrow from the job. */
#pragma once

#include "coordinator/core/model/job.h"
#include "proto/message.h"

/* Fills and returns `limit`, or returns NULL if the job did not fail at one. */
Wire__Limit *outcome_limit(const struct job *job, Wire__Limit *limit);
/* For a job that has not ended, it says how it stands. */
void outcome_describe(const struct job *job, Wire__JobEnd *end, Wire__Limit *limit);
