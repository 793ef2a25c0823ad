#include "worker/core/local_host.h"

#include <signal.h>

#include "common/duration.h"
#include "common/each.h"

void local_host_init(struct local_host *host, const char *name, bool forwards_signals) {
    *host = (struct local_host){
        name,
        forwards_signals,
        .shutdown = {.deadline_ms = NEVER, .stop_ms = NEVER, .warning_ms = NEVER},
        .keepers_kill_ms = NEVER,
        .jobs = g_ptr_array_new(),
        .taken_gpus = g_hash_table_new(g_str_hash, g_str_equal),
    };
    lease_init(&host->lease);
}

void local_host_clear(struct local_host *host) {
    FOR_EACH (struct local_job, job, host->jobs)
        local_job_free(job);
    g_ptr_array_unref(host->jobs);
    g_hash_table_unref(host->taken_gpus);
    g_queue_clear_full(&host->log, g_free);
    g_free(host->shutdown.reason);
}

struct local_job *local_host_add_job(struct local_host *host, const struct job_settings *settings,
                                     struct job_runner *runner) {
    struct local_job *job = local_job_new(settings, host->taken_gpus);
    job->runner = runner;
    g_ptr_array_add(host->jobs, job);
    return job;
}

struct local_job *local_host_find_job(const struct local_host *host, uint64_t key) {
    FOR_EACH (struct local_job, job, host->jobs)
        if (job->settings.key == key)
            return job;
    return NULL;
}

bool local_host_is_stuck(const struct local_host *host) {
    FOR_EACH (struct local_job, job, host->jobs)
        if (job->is_stuck)
            return true;
    return false;
}

bool local_host_is_busy(const struct local_host *host) {
    FOR_EACH (struct local_job, job, host->jobs)
        if (local_job_is_busy(job))
            return true;
    return false;
}

bool local_host_has_delivered(const struct local_host *host, const struct local_job *job) {
    return host->taken_output >= job->last_output;
}

int64_t local_host_kill_time(const struct local_host *host) {
    return MIN(NEVER, MIN(lease_kill_time(&host->lease), host->shutdown.deadline_ms + SECOND_MS));
}

void local_host_log(struct local_host *host, const char *format, ...) {
    va_list args;
    va_start(args, format);
    g_queue_push_tail(&host->log, g_strdup_vprintf(format, args));
    va_end(args);
}

void local_host_connected(struct local_host *host, int64_t now_ms) {
    liveness_connected(&host->liveness, now_ms);
}

void local_host_disconnected(struct local_host *host) {
    liveness_disconnected(&host->liveness);
    host->pace_period_ms = 0;
}

void local_host_heard(struct local_host *host) {
    liveness_heard(&host->liveness);
}

void local_host_welcomed(struct local_host *host, int64_t now_ms, int64_t stamp_ms,
                         int64_t timeout_ms, int64_t lease_ms) {
    liveness_welcomed(&host->liveness, now_ms, timeout_ms, lease_ms);
    lease_grant(&host->lease, stamp_ms, lease_ms);
    host->needs_report = true; /* What it said while its hello was waiting was not heard. */
}

void local_host_heartbeat(struct local_host *host, int64_t stamp_ms, uint32_t challenge) {
    if (stamp_ms == 0)
        liveness_request_beat(&host->liveness, challenge);
    else
        lease_renew(&host->lease, stamp_ms);
}

void local_host_set_pace_period(struct local_host *host, int64_t period_ms) {
    host->pace_period_ms = period_ms > 0 ? CLAMP(period_ms, SECOND_MS, MINUTE_MS) : 0;
}

void local_host_output_taken(struct local_host *host, uint64_t sequence) {
    host->taken_output = MAX(host->taken_output, sequence);
}

void local_host_changed(struct local_host *host) {
    host->needs_report = true;
}

/* Its keeper did that, while we were too stuck to. */
void local_host_process_signalled(struct local_host *host, struct process *process, int64_t now_ms,
                                  int signo) {
    process->is_killed |= signo == SIGKILL && now_ms >= local_host_kill_time(host);
}
