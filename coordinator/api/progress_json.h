/* Steps, goodput and the use of resources, as JSON. */
#pragma once

#include <jansson.h>

#include "coordinator/core/model/job.h"

/* NaN while it has had no step. */
double progress_steps_per_second(const struct job *job);
/* Seconds, or null for 0. */
json_t *progress_describe_reset(int64_t took_ms);
/* Members for the job's object. */
json_t *progress_describe_job(const struct job *job);
/* Members for the rank's object, which is open in `out`. */
void progress_put_rank(GString *out, const struct node *node, int local_rank);
json_t *progress_describe_history(const struct job *job);
