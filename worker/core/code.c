#include "worker/core/code.h"

#include "worker/core/job/events.h"

bool code_is_over(const struct local_job *job) {
    return job->code == CODE_NONE || job->code == CODE_GONE;
}

struct agent_action code_leave(struct local_job *job) {
    if (code_is_over(job) || job->code == CODE_LEAVING)
        return (struct agent_action){0};
    job->code = CODE_LEAVING;
    return (struct agent_action){AGENT_PUT_AWAY_CODE, job};
}

/* A spare fetches too, but after a failure only a host that is given slots. */
struct agent_action code_next(struct local_job *job) {
    if (job->is_released)
        return job->processes->len == 0 ? code_leave(job) : (struct agent_action){0};
    if (job->code != CODE_MISSING &&
        (job->code != CODE_FAILED || job->spawn_error || job->wanted == 0))
        return (struct agent_action){0};
    job->code = CODE_COMING;
    return (struct agent_action){AGENT_FETCH_CODE, job};
}

void code_fetched(struct local_job *job, const char *failure, int exit_code) {
    if (job->code != CODE_COMING)
        return;
    job->code = failure ? CODE_FAILED : CODE_READY;
    if (failure)
        local_job_spawn_failed(job, NULL, failure, exit_code);
}

void code_put_away(struct local_job *job) {
    job->code = CODE_GONE;
}
