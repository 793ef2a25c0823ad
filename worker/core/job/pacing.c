#include "worker/core/job/pacing.h"

#define SAMPLES_IN_A_LARGE_POOL 8

static bool is_pool_large(int64_t period_ms) {
    return period_ms > SECOND_MS;
}

void pacing_start(struct local_job *job, int64_t now_ms, bool has_rank_zero) {
    job->pacing = (struct pacing){.reported_ms = now_ms, .has_rank_zero = has_rank_zero};
}

/* NULL unless it is still in its generation. */
static struct local_pace *pace_of(const struct process *process) {
    struct local_rank *rank = process_rank(process);
    return rank && !rank->is_alive ? &rank->pace : NULL;
}

void pacing_pulse_read(struct process *process, const struct pulse_reading *pulse) {
    if (pulse->has_page && pace_of(process))
        pace_add_pulse(pace_of(process), &process->vitals.pulse, pulse);
}

void pacing_hooks_read(struct process *process, const struct hook_reading *hooks,
                       const struct step_mark *marks, size_t count) {
    if (pace_of(process))
        pace_add_hooks(pace_of(process), &process->vitals.hooks, hooks, marks, count);
}

void pacing_rank_ended(const struct process *process) {
    struct pacing *pacing = &process->job->pacing;
    if (pace_of(process))
        pacing->has_last_steps |= !pacing->has_reported || pace_has_news(pace_of(process));
}

size_t pacing_samples_most(int64_t period_ms) {
    return is_pool_large(period_ms) ? SAMPLES_IN_A_LARGE_POOL : PACE_SAMPLES;
}

/* A reset of a large job is not to be slowed by one more message from each host. */
struct agent_action pacing_next(struct local_job *job, int64_t period_ms, int64_t now_ms) {
    struct pacing *pacing = &job->pacing;
    bool is_urgent = pacing->has_last_steps && (pacing->has_rank_zero || !is_pool_large(period_ms));
    if (period_ms == 0 || !(is_urgent || local_job_is_busy(job)))
        return agent_wait(NEVER);
    int64_t due_ms = pacing->reported_ms + period_ms;
    if (!is_urgent && now_ms < due_ms)
        return agent_wait(due_ms);
    pacing->reported_ms = now_ms;
    pacing->has_reported = true;
    pacing->has_last_steps = false;
    return (struct agent_action){AGENT_REPORT_PACE};
}
