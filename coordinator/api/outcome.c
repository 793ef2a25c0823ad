#include "coordinator/api/outcome.h"

#include "coordinator/core/lifecycle/explain.h"

Wire__Limit *outcome_limit(const struct job *job, Wire__Limit *limit) {
    static const Wire__Limit__Code codes[] = {
        [JOB_LIMIT_MAX_FAILURES] = WIRE__LIMIT__CODE__MAX_FAILURES,
        [JOB_LIMIT_RESET_LIMIT] = WIRE__LIMIT__CODE__RESET_LIMIT,
        [JOB_LIMIT_ELASTIC_TIMEOUT] = WIRE__LIMIT__CODE__ELASTIC_TIMEOUT,
    };
    if (job->limit.code == JOB_LIMIT_NONE)
        return NULL;
    wire__limit__init(limit);
    limit->code = codes[job->limit.code];
    limit->allowed = job->limit.allowed;
    limit->reached = job->limit.reached;
    limit->cause = empty_if_null(job->limit.cause);
    return limit;
}

void outcome_describe(const struct job *job, Wire__JobEnd *end, Wire__Limit *limit) {
    const struct failure *failure = &job->last_failure;
    end->exit_code = job->exit_code;
    end->state = (char *)job_state_name(job);
    if (job->phase == PHASE_DONE) {
        end->detail = empty_if_null(job->outcome_detail);
        end->limit = outcome_limit(job, limit);
    }
    if (job->outcome == OUTCOME_FAILED && failure->rank >= 0 &&
        failure->generation == job->generation.number)
        end->last_words = empty_if_null(failure->message);
}
