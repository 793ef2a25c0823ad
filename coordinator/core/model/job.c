#include "coordinator/core/model/job.h"

#include <errno.h>

#include "common/duration.h"
#include "common/error.h"
#include "coordinator/core/model/failure.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/state.h"

int job_policy_check(const struct job_policy *policy, struct muster_error *err) {
    if (policy->min < 1 || policy->multiple_of < 1 || policy->cpus_per_rank < 1)
        return muster_error_set(err, -EINVAL,
                                "--min, --multiple-of and --cpus-per-rank must be at least 1");
    if (policy->min > policy->max)
        return muster_error_set(err, -EINVAL,
                                "the minimum size, %d, is above the maximum, %d; lower the one or "
                                "raise the other",
                                policy->min, policy->max);
    if (policy->max - policy->max % policy->multiple_of < policy->min)
        return muster_error_set(err, -EINVAL,
                                "no size from %d to %d is a multiple of %d; widen the range or "
                                "change --multiple-of",
                                policy->min, policy->max, policy->multiple_of);
    if (policy->cooldown_min_ms < 1 || policy->cooldown_min_ms > policy->cooldown_max_ms)
        return muster_error_set(err, -EINVAL,
                                "--cooldown needs a minimum above zero and no greater than its "
                                "maximum, as in 10s:10m");
    if (policy->backoff_min_ms > policy->backoff_max_ms)
        return muster_error_set(
            err, -EINVAL, "--backoff needs a minimum no greater than its maximum, as in 2s:2m");
    return 0;
}

bool policy_allows_size(const struct job_policy *policy, int units) {
    return units >= policy->min && units <= policy->max && units % policy->multiple_of == 0;
}

void job_free(void *self) {
    struct job *job = self;
    g_ptr_array_unref(job->allocations);
    generation_clear(&job->generation);
    failure_clear(&job->last_failure);
    g_strfreev(job->policy.required_labels);
    g_strfreev(job->policy.same_labels);
    g_strfreev(job->policy.topology_labels);
    g_free(job->policy.rendezvous);
    g_clear_pointer(&job->comers, g_hash_table_unref);
    g_bytes_unref(job->import_plan);
    g_clear_pointer(&job->slow_ranks, g_array_unref);
    g_free(job->cache.why_no_offer);
    g_clear_pointer(&job->cache.index, g_array_unref);
    g_free(job->reset_reason);
    g_free(job->step_history);
    g_free(job->outcome_detail);
    g_free(job->commander);
    g_free(job->limit.cause);
    g_free(job);
}

struct job_stage job_stage(const struct job *job) {
    return (struct job_stage){job->phase, job->generation.number, job->outcome};
}

uint64_t job_dedication(const struct job *job) {
    return job->policy.rendezvous ? job->key : 0;
}

bool job_is_stopping(const struct job *job) {
    return job->phase == PHASE_STOPPING ||
           (job->phase == PHASE_RUNNING && job->generation.first_error_ms < NEVER);
}

bool job_has_imports(const struct job *job) {
    return job->import_plan || job->policy.preload == PRELOAD_MODULES;
}

bool job_counts_warm_only(const struct job *job) {
    return job->is_in_place && !job->starts_cold;
}

void job_conclude(struct core *core, struct job *job, enum job_outcome outcome, int exit_code,
                  const char *format, ...) {
    if (job->outcome)
        return;
    job->outcome = outcome;
    job->exit_code = exit_code;
    va_list args;
    va_start(args, format);
    job->outcome_detail = g_strdup_vprintf(format, args);
    va_end(args);
    core_reallocate(core);
}

static char *describe_limit(const struct job_limit *limit) {
    switch (limit->code) {
    case JOB_LIMIT_MAX_FAILURES:
        return g_strdup_printf("%s; that is failure %d, and --max-failures is %d", limit->cause,
                               (int)limit->reached, (int)limit->allowed);
    case JOB_LIMIT_RESET_LIMIT:
        return g_strdup_printf("%s; --reset-limit %d allows no more resets", limit->cause,
                               (int)limit->allowed);
    case JOB_LIMIT_ELASTIC_TIMEOUT:
        return g_strdup_printf("gave up after %s (--elastic-timeout): %s",
                               duration_format(limit->allowed).text, limit->cause);
    case JOB_LIMIT_NONE:
        break;
    }
    g_assert_not_reached();
}

void job_fail_at_limit(struct core *core, struct job *job, int exit_code, struct job_limit limit) {
    if (job->outcome)
        return;
    job->limit = limit;
    job->limit.cause = g_strdup(limit.cause);
    g_autofree char *detail = describe_limit(&limit);
    job_conclude(core, job, OUTCOME_FAILED, exit_code, "%s", detail);
}

void job_succeed(struct core *core, struct job *job) {
    if (job->generation.world_size == 1)
        job_conclude(core, job, OUTCOME_SUCCEEDED, 0, "its rank exited 0");
    else
        job_conclude(core, job, OUTCOME_SUCCEEDED, 0, "all %d ranks exited 0",
                     job->generation.world_size);
}

void job_add_comer(struct job *job, const char *host_key) {
    job->comers = job->comers ?: g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    if ((int)g_hash_table_size(job->comers) < job->submitted_max)
        g_hash_table_add(job->comers, g_strdup(host_key));
}

bool job_had_room(const struct job *job) {
    return job->comers && job->outcome == OUTCOME_SUCCEEDED &&
           (int)g_hash_table_size(job->comers) < job->submitted_max;
}
