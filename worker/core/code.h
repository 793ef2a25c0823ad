/* The files that are shipped with a job. Nothing of it starts before the host has a copy of them,
 * and it does not leave before that copy is put away. */
#pragma once

#include "worker/core/action.h"
#include "worker/core/job/local_job.h"

/* Whether processes may start, as far as this goes. */
static inline bool code_is_ready(const struct local_job *job) {
    return job->code == CODE_NONE || job->code == CODE_READY;
}

/* Whether nothing is left to put away. */
bool code_is_over(const struct local_job *job);
/* AGENT_FETCH_CODE, AGENT_PUT_AWAY_CODE once the job is released, or nothing. */
struct agent_action code_next(struct local_job *job);
/* AGENT_PUT_AWAY_CODE, unless that has begun or is not needed. */
struct agent_action code_leave(struct local_job *job);

/* The answers. `failure` is NULL if the copy is there. A fetch that is overtaken needs none.
 * `exit_code` is as for local_job_spawn_failed. */
void code_fetched(struct local_job *job, const char *failure, int exit_code);
void code_put_away(struct local_job *job);
