#include "worker/core/shutdown.h"

#include <signal.h>

#include "common/duration.h"
#include "common/each.h"
#include "common/signal_name.h"
#include "common/text.h"
#include "worker/core/code.h"
#include "worker/core/job/events.h"

/* The coordinator stops all of a job's ranks together. If it does not, we stop our own. */
#define STOP_WAIT_MS SECOND_MS
/* For the last output to be taken, and for killed ranks to be gone. */
#define LAST_WAIT_MS (5 * SECOND_MS)
/* Under a wrapper such as timeout(1), a signal comes twice: to the agent and to its group. */
#define REPEAT_MS 200
/* The shortest warning that the large clouds give. */
#define DEFAULT_WARNING_MS (30 * SECOND_MS)
/* A countdown in whole seconds moves the deadline by this much from one run to the next. */
#define JITTER_MS SECOND_MS

static void announce(struct local_host *host, int64_t now_ms, const char *reason,
                     int64_t deadline_ms) {
    struct shutdown *shutdown = &host->shutdown;
    text_replace(&shutdown->reason, reason);
    shutdown->deadline_ms = MIN(shutdown->deadline_ms, deadline_ms);
    shutdown->stop_ms = now_ms + (host->liveness.is_connected ? STOP_WAIT_MS : 0);
    local_host_log(host, "host %s %s", host->name, reason);
    host->needs_report = true;
}

static void stop_ranks(struct local_host *host, int64_t now_ms) {
    const struct shutdown *shutdown = &host->shutdown;
    g_autofree char *reason = g_strdup_printf("host %s %s", host->name, shutdown->reason);
    FOR_EACH (struct local_job, job, host->jobs)
        if (now_ms >= shutdown->deadline_ms || !job->is_invited)
            local_job_stop_unasked(job, now_ms, job->settings.notice_signal, shutdown->deadline_ms,
                                   reason);
}

/* The coordinator has heard of the shutdown, and lets a checkpoint be finished first. */
static bool waits_for_write(const struct local_host *host, int64_t now_ms) {
    if (!host->liveness.is_connected || host->shutdown.deadline_ms - now_ms <= 2 * STOP_WAIT_MS)
        return false;
    FOR_EACH (struct local_job, job, host->jobs)
        if (job->writes.asked)
            return true;
    return false;
}

void shutdown_advance(struct local_host *host, int64_t now_ms) {
    if (now_ms < host->shutdown.stop_ms)
        return;
    if (waits_for_write(host, now_ms)) {
        host->shutdown.stop_ms = now_ms + STOP_WAIT_MS;
        host->shutdown.exit_by_ms += STOP_WAIT_MS;
        return;
    }
    host->shutdown.stop_ms = NEVER;
    stop_ranks(host, now_ms);
}

/* Returns the longest grace. */
static int64_t expect_signals(struct local_host *host) {
    int64_t grace_ms = 0;
    FOR_EACH (struct local_job, job, host->jobs) {
        job->expects_signals = true;
        grace_ms = MAX(grace_ms, job->settings.grace_ms);
    }
    return grace_ms;
}

void shutdown_begin(struct local_host *host, int64_t now_ms, int signo) {
    struct shutdown *shutdown = &host->shutdown;
    if (shutdown->is_exiting)
        return;
    g_autofree char *reason = g_strdup_printf("is leaving on %s", signal_format(signo).text);
    announce(host, now_ms, reason, NEVER);
    shutdown->is_exiting = true;
    shutdown->signo = signo;
    shutdown->exit_by_ms = now_ms + STOP_WAIT_MS + expect_signals(host) + LAST_WAIT_MS;
}

static void hurry(struct local_host *host, int64_t now_ms) {
    struct shutdown *shutdown = &host->shutdown;
    expect_signals(host);
    local_host_log(host, "a second signal: killing the ranks");
    if (!shutdown->reason)
        shutdown->reason = g_strdup("is leaving");
    shutdown->deadline_ms = now_ms;
    shutdown->exit_by_ms = MIN(shutdown->exit_by_ms, now_ms + STOP_WAIT_MS);
    stop_ranks(host, now_ms);
}

void shutdown_signalled(struct local_host *host, int64_t now_ms, int signo) {
    if (!host->shutdown.is_exiting) {
        shutdown_begin(host, now_ms, signo);
        host->shutdown.repeats_until_ms = host->forwards_signals ? now_ms + REPEAT_MS : 0;
    } else if (now_ms >= host->shutdown.repeats_until_ms) {
        hurry(host, now_ms);
    }
}

void shutdown_begin_quietly(struct local_host *host, int64_t exit_by_ms) {
    if (!host->shutdown.is_exiting)
        host->shutdown.exit_by_ms = exit_by_ms;
    host->shutdown.is_exiting = true;
}

/* A deadline only ever comes nearer, since a check may print the same "2m" each time. */
void shutdown_warned(struct local_host *host, int64_t now_ms, int64_t left_ms) {
    struct shutdown *shutdown = &host->shutdown;
    if (left_ms == NEVER && shutdown->warning_ms == NEVER)
        left_ms = DEFAULT_WARNING_MS;
    if (left_ms == NEVER || now_ms + left_ms + JITTER_MS >= shutdown->warning_ms)
        return;
    shutdown->warning_ms = now_ms + left_ms;
    announce(host, now_ms, "is being preempted", shutdown->warning_ms);
}

static void call_off(struct local_host *host, int64_t now_ms) {
    struct shutdown *shutdown = &host->shutdown;
    /* Until the coordinator hears of this, it takes the deadline for the lease's end. */
    if (local_host_is_busy(host) && shutdown->deadline_ms < host->lease.end_ms) {
        lease_cut(&host->lease, now_ms, shutdown->deadline_ms);
        liveness_request_beat(&host->liveness, 0);
    }
    g_clear_pointer(&shutdown->reason, g_free);
    shutdown->deadline_ms = shutdown->stop_ms = NEVER;
    local_host_log(host, "host %s stays after all", host->name);
    host->needs_report = true;
}

void shutdown_not_warned(struct local_host *host, int64_t now_ms) {
    if (now_ms < host->shutdown.warning_ms)
        return;
    host->shutdown.warning_ms = NEVER;
    if (!host->shutdown.is_exiting)
        call_off(host, now_ms);
}

int shutdown_notice_signal(const struct local_host *host, int usual) {
    return host->forwards_signals && host->shutdown.signo && usual != SIGKILL ? host->shutdown.signo
                                                                              : usual;
}

/* Other hosts' ranks may need our store while they save, and the next ones our shards. */
static bool is_needed(const struct local_host *host) {
    FOR_EACH (struct local_job, job, host->jobs)
        if (job->has_store || job->has_needed_shards || !code_is_over(job) ||
            !local_host_has_delivered(host, job))
            return true;
    return false;
}

/* A rank may be killed as it leaves its generation, and runs until the signal has reached it. */
static bool has_dying_rank(const struct local_host *host) {
    FOR_EACH (struct local_job, job, host->jobs)
        FOR_EACH (struct process, process, job->processes)
            if (process->has_begun && process->is_killed && process->state < PROCESS_EXITED)
                return true;
    return false;
}

/* The coordinator hangs up on a farewell. */
struct agent_action shutdown_next(struct local_host *host, int64_t now_ms) {
    struct shutdown *shutdown = &host->shutdown;
    if (!shutdown->is_exiting || shutdown->has_exited)
        return agent_wait(shutdown->stop_ms);
    bool has_ranks = local_host_is_busy(host);
    if ((!has_ranks && !host->liveness.is_connected) || now_ms >= shutdown->exit_by_ms) {
        shutdown->has_exited = true;
        return (struct agent_action){AGENT_EXIT, .owes_farewell = !shutdown->has_said_farewell &&
                                                                  host->jobs->len > 0};
    }
    FOR_EACH (struct local_job, job, host->jobs) {
        struct agent_action action =
            local_job_is_busy(job) ? (struct agent_action){0} : code_leave(job);
        if (action.kind)
            return action;
    }
    if (has_ranks || has_dying_rank(host) || is_needed(host) || shutdown->has_said_farewell)
        return agent_wait(MIN(shutdown->stop_ms, shutdown->exit_by_ms));
    shutdown->has_said_farewell = true;
    shutdown->exit_by_ms = MIN(shutdown->exit_by_ms, now_ms + STOP_WAIT_MS);
    return (struct agent_action){AGENT_SEND_FAREWELL};
}
