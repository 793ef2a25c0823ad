#include "worker/core/decide.h"

#include <signal.h>

#include "common/duration.h"
#include "common/each.h"
#include "worker/core/code.h"
#include "worker/core/job/decide.h"
#include "worker/core/job/events.h"
#include "worker/core/job/pacing.h"
#include "worker/core/shutdown.h"

static int64_t lease_stop_time(const struct local_host *host, const struct local_job *job) {
    if (job->lease_noticed_ms == host->lease.end_ms)
        return NEVER;
    return lease_notice_time(&host->lease, job->settings.grace_ms, host->liveness.timeout_ms);
}

/* Ranks that recover in place know only SIGTERM as the signal to save. */
static void stop_for_lease(const struct local_host *host, struct local_job *job, int64_t now_ms) {
    job->lease_noticed_ms = host->lease.end_ms;
    local_job_stop_unasked(job, now_ms, job->is_in_place ? SIGTERM : job->settings.notice_signal,
                           MAX(lease_deadline(&host->lease), now_ms),
                           now_ms < host->lease.end_ms
                               ? "the lease is about to end without word from the coordinator"
                               : "the lease has ended without word from the coordinator");
}

/* The order matters. Keepers know their time before a rank starts, and the heartbeat that mends a
 * lease that was cut follows the report that the coordinator must have heard. */
static struct agent_action next_for_host(struct local_host *host, int64_t now_ms) {
    if (host->keepers_kill_ms != local_host_kill_time(host)) {
        host->keepers_kill_ms = local_host_kill_time(host);
        return (struct agent_action){AGENT_SET_KILL_TIME, .at_ms = host->keepers_kill_ms};
    }
    if (host->log.length > 0)
        return (struct agent_action){AGENT_LOG, .text = g_queue_pop_head(&host->log)};
    if (host->needs_report) {
        host->needs_report = false;
        return (struct agent_action){AGENT_REPORT_HOST};
    }
    if (lease_expire(&host->lease, now_ms)) {
        FOR_EACH (struct local_job, job, host->jobs)
            stop_for_lease(host, job, now_ms);
        return (struct agent_action){AGENT_LEASE_ENDED};
    }
    shutdown_advance(host, now_ms);
    return liveness_next(&host->liveness, now_ms);
}

static struct agent_action next_for_job(struct local_host *host, struct local_job *job,
                                        int64_t now_ms) {
    if (now_ms >= lease_stop_time(host, job))
        stop_for_lease(host, job, now_ms);
    /* Peers would time out while its ranks waited for a slot, and no host would be blamed. */
    if (local_job_open_rank(job) && local_host_is_stuck(host))
        job->assigned_by_ms = MIN(job->assigned_by_ms, now_ms);
    /* A rank's last steps are to be known when its end is. */
    struct agent_action pacing = pacing_next(job, host->pace_period_ms, now_ms);
    struct agent_action action = pacing.kind ? pacing : local_job_next(job, now_ms);
    if (!action.kind)
        action.at_ms = MIN(action.at_ms, pacing.at_ms);
    if (action.kind == AGENT_NOTICE) {
        job->notice_signal = shutdown_notice_signal(host, job->notice_signal);
    } else if (action.kind == AGENT_REPORT_JOB) {
        liveness_reported(&host->liveness, now_ms);
    } else if (!action.kind && local_job_is_over(job) && code_is_over(job) &&
               local_host_has_delivered(host, job)) {
        g_ptr_array_remove(host->jobs, job);
        action.kind = AGENT_FORGET_JOB;
    }
    action.job = job;
    return action;
}

struct agent_action local_host_next(struct local_host *host, int64_t now_ms) {
    struct agent_action action = next_for_host(host, now_ms);
    if (action.kind)
        return action;
    int64_t wake_ms = MIN(action.at_ms, lease_wake_time(&host->lease));
    for (guint i = 0; i < host->jobs->len; i++) {
        guint index = (host->turn + i) % host->jobs->len;
        action = next_for_job(host, host->jobs->pdata[index], now_ms);
        if (action.kind) {
            host->turn = index + (action.kind == AGENT_REPORT_JOB);
            return action;
        }
        wake_ms = MIN(wake_ms, MIN(action.at_ms, lease_stop_time(host, action.job)));
    }
    action = shutdown_next(host, now_ms);
    return action.kind ? action : agent_wait(MIN(wake_ms, action.at_ms));
}
