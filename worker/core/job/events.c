#include "worker/core/job/events.h"

#include <signal.h>

#include "common/each.h"
#include "common/text.h"
#include "worker/core/code.h"
#include "worker/core/job/assignment.h"
#include "worker/core/job/pacing.h"
#include "worker/core/job/successors.h"
#include "worker/core/job/watchdog.h"
#include "worker/core/job/writes.h"

/* After a clean exit, what is left of the rank's process group (a `tee`, say) may finish. */
#define LINGER_MS SECOND_MS
/* A scheduler's signal may reach the ranks ahead of the agent, by about this much at most. */
#define HOST_SIGNAL_MIN_MS 300
#define HOST_SIGNAL_MAX_MS SECOND_MS

static void replace_list(char ***field, char *const *list) {
    g_strfreev(*field);
    *field = list ? g_strdupv((char **)list) : g_new0(char *, 1);
}

void local_job_prepare(struct local_job *job, const struct prepare_order *order) {
    job->prepare_serial = order->serial;
    job->wanted = order->slots;
    job->ready = MIN(job->ready, order->slots);
    job->is_in_place |= order->is_in_place;
    job->warms = order->warms;
    g_array_set_size(job->granted_homes, 0);
    g_array_append_vals(job->granted_homes, order->home_ranks, order->home_rank_count);
    job->spare_home = order->spare_home;
    job->keeps_home_ranks |= order->keeps_home_ranks;
    replace_list(&job->granted_gpus, order->gpus);
    g_clear_pointer(&job->spawn_error, g_free);
    job->needs_report = true;
}

bool local_job_start(struct local_job *job, int64_t now_ms, const struct start_order *order) {
    if (order->generation <= job->generation || local_job_is_busy(job) || job->is_released ||
        job->expects_signals || !code_is_ready(job))
        return false;
    local_job_enter_generation(job, order->generation, order->size);
    replace_list(&job->gpus, order->gpus);
    job->assigned_by_ms = now_ms + READY_MS;
    successors_delay(job, now_ms);
    job->wants_store = order->serves_store;
    job->has_store = job->saw_write = false;
    assign_survivors(job, order->first_rank, order->serves_store, order->is_in_home_order);
    watchdog_start(job, now_ms);
    writes_start(job, now_ms);
    pacing_start(job, now_ms, order->serves_store);
    return true;
}

static void call_for_notice_file(struct local_job *job, int64_t deadline_ms) {
    job->needs_notice_file = true;
    job->notice_deadline_ms = deadline_ms;
}

void local_job_invite(struct local_job *job, int generation, const char *reason,
                      int64_t deadline_ms) {
    if (generation != job->generation || job->is_stopping)
        return;
    job->is_invited = true;
    text_replace(&job->reset_cause, reason);
    if (deadline_ms < NEVER)
        call_for_notice_file(job, deadline_ms);
}

static bool has_living_rank(const struct local_job *job) {
    FOR_EACH (struct process, process, job->processes)
        if (process->local_rank >= 0 && process->state < PROCESS_EXITED)
            return true;
    return false;
}

static void stop_waiting_processes(struct local_job *job, const struct stop_order *order) {
    if (local_job_count_assigned(job) == 0)
        job->notice_signal = order->signo;
    FOR_EACH (struct process, process, job->processes) {
        if (process->local_rank < 0 && process->membership == MEMBERSHIP_WAITING) {
            process->is_stopped = true;
            process->deadline_ms = MIN(process->deadline_ms, order->kill_ms);
        }
    }
}

void local_job_stop(struct local_job *job, int64_t now_ms, const struct stop_order *order) {
    if (order->generation < job->generation ||
        (order->generation > job->generation && local_job_is_busy(job)))
        return;
    /* A stop can overtake a start that was lost with a link. It is answered all the same. */
    if (order->generation > job->generation)
        local_job_enter_generation(job, order->generation, 0);
    bool is_new = !job->is_stopping || order->kill_ms < job->kill_ms;
    if (is_new && order->reason && has_living_rank(job)) {
        text_replace(&job->reset_cause, order->reason);
        call_for_notice_file(job, MIN(job->kill_ms, order->kill_ms));
        job->needs_stop_logged |= !job->is_stopping;
    }
    if (!job->is_stopping) {
        job->notice_signal = order->signo;
        job->keeps_ranks = job->spares_signalled = true;
        writes_stop(job, now_ms);
        job->rejoin_report_ms = now_ms + REJOIN_REPORT_MS;
        job->needs_report |= local_job_count_assigned(job) == 0;
    }
    job->is_stopping = true;
    job->keeps_ranks &= order->keeps_ranks;
    job->spares_signalled &= order->spares_signalled;
    job->kill_ms = MIN(job->kill_ms, order->kill_ms);
    job->write_kill_ms = MIN(job->write_kill_ms, MAX(order->kill_ms, order->write_kill_ms));
    job->rejoin_by_ms = MIN(job->rejoin_by_ms, order->rejoin_by_ms);
    job->wants_store &= order->keeps_store;
    if (!order->keeps_ranks)
        stop_waiting_processes(job, order);
    FOR_EACH (struct process, process, job->processes)
        process->is_hung |= order->has_hung_rank && process->local_rank == order->hung_rank;
}

void local_job_stop_unasked(struct local_job *job, int64_t now_ms, int signo, int64_t deadline_ms,
                            const char *reason) {
    struct stop_order order = {job->generation, signo,
                               MIN(deadline_ms, now_ms + job->settings.grace_ms),
                               .keeps_store = true, .reason = reason};
    if (local_job_is_busy(job) || local_job_count_warm(job) > 0)
        local_job_stop(job, now_ms, &order);
}

void local_job_release(struct local_job *job) {
    local_job_stop(job, 0, &(struct stop_order){job->generation, SIGKILL});
    job->wanted = job->ready = 0;
    job->is_released = true;
}

void local_job_saw_write(struct local_job *job) {
    job->saw_write = job->needs_report = true;
}

void local_job_output_queued(struct local_job *job, uint64_t sequence) {
    job->last_output = sequence;
}

void local_job_spawn_failed(struct local_job *job, struct process *process, const char *message,
                            int exit_code) {
    if (!job->spawn_error) {
        job->spawn_error = g_strdup(message);
        job->spawn_exit_code = exit_code;
    }
    job->ready = 0;
    job->needs_report = true;
    for (struct local_rank *rank; (rank = local_job_open_rank(job));)
        rank->state = LOCAL_RANK_NOT_SPAWNED;
    if (!process) {
        job->wants_store = job->has_store = false;
        unassign_survivors(job);
        return;
    }
    process->state = PROCESS_EXITED;
    process->deadline_ms = 0;
    if (process_rank(process))
        process_rank(process)->state = LOCAL_RANK_NOT_SPAWNED;
}

void local_job_delay_newcomers(struct local_job *job, int64_t now_ms) {
    job->warm_after_ms = now_ms + MIN(SECOND_MS << MIN(job->warm_failures, 6), MINUTE_MS);
    job->warm_failures++;
    job->needs_report = true;
}

void process_held(struct process *process, int pid) {
    process->pid = pid;
    if (process->state != PROCESS_SPAWNING)
        return;
    process->state = PROCESS_HELD;
    process->deadline_ms = NEVER;
}

void process_running(struct process *process) {
    struct local_job *job = process->job;
    struct local_rank *rank = process_rank(process);
    if (!process->has_begun || process->state != PROCESS_HELD)
        return;
    process->state = PROCESS_RUNNING;
    /* Its join may be read before its keeper's word, and it is warm only after both. */
    job->needs_report |= process->membership == MEMBERSHIP_WAITING;
    if (!rank)
        return;
    rank->state = LOCAL_RANK_RUNNING;
    rank->pid = process->pid;
    bool is_last = true;
    for (int i = 0; i < job->size; i++)
        is_last &= job->ranks[i].state != LOCAL_RANK_STARTING;
    job->needs_report |= is_last;
}

void process_taken_over(struct process *process, int pid) {
    struct local_rank *rank = process_rank(process);
    process->pid = pid;
    if (!rank || rank->state != LOCAL_RANK_RUNNING)
        return;
    rank->pid = pid;
    process->job->needs_report |= !process->job->is_stopping;
}

void process_noticed(struct process *process, bool was_there) {
    process->heard_notice = was_there;
    process->is_owed_signal &= was_there;
}

void process_signal_passed(struct process *process, int64_t now_ms, bool came_to_host) {
    int64_t ends_ms = now_ms + process->job->settings.grace_ms;
    if (came_to_host)
        process->host_signal_ends_ms = ends_ms;
    else
        process->passed_signal_ends_ms = ends_ms;
}

void process_signal_handled(struct process *process, int64_t at_ms, bool asks_to_end) {
    if (process->state >= PROCESS_EXITED)
        return;
    process->host_signal_ends_ms =
        MAX(process->host_signal_ends_ms, at_ms + process->job->settings.grace_ms);
    process->was_asked_to_end = asks_to_end;
}

/* Whether it may have exited 0 to obey a stop, and not because its work was done. */
static bool may_have_obeyed(const struct process *process, const struct process_end *end) {
    return process->heard_notice && (!end->missed_signals || !end->missed_notice_file ||
                                     process->is_invited || process->is_aborted);
}

static bool is_last_to_finish(const struct process *process) {
    const struct local_job *job = process->job;
    for (int i = 0; i < job->size; i++) {
        const struct local_rank *rank = &job->ranks[i];
        if (i != process->local_rank && (rank->state != LOCAL_RANK_EXITED || rank->after_notice ||
                                         rank->exit_code || rank->signo))
            return false;
    }
    return true;
}

/* The more work there is to lose, the longer. A short command is hardly held up. */
static int64_t host_signal_wait(int64_t ran_ms) {
    return MIN(MIN(ran_ms, HOST_SIGNAL_MIN_MS + ran_ms / 100), HOST_SIGNAL_MAX_MS);
}

void process_exited(struct process *process, int64_t now_ms, const struct process_end *end) {
    struct local_job *job = process->job;
    if (process->state == PROCESS_SPAWNING && !process->is_killed && !process->is_told)
        local_job_spawn_failed(job, process, "a rank was killed while it was being started", 0);
    if (process->state >= PROCESS_EXITED)
        return;
    if (process->has_begun && process->local_rank < 0 && !process->is_killed)
        local_job_delay_newcomers(job, now_ms);
    if (!process->has_begun)
        successors_delay(job, now_ms);
    process->state = PROCESS_EXITED;
    bool is_clean = !end->exit_code && !end->signo;
    /* After a notice the wrapper may go first, while the program behind it is still saving. */
    if (!process->is_stopped)
        process->deadline_ms =
            process->heard_notice || (end->was_wrapper && process->local_rank >= 0)
                ? NEVER
                : now_ms + (is_clean ? LINGER_MS : 0);
    struct local_rank *rank = process_rank(process);
    if (!rank || rank->is_alive)
        return;
    rank->pid = process->pid;
    rank->exit_code = end->exit_code;
    rank->signo = end->signo;
    process->has_answered_signal =
        is_clean && (process->was_asked_to_end || now_ms < process->host_signal_ends_ms ||
                     (now_ms < process->passed_signal_ends_ms && !end->missed_signals));
    rank->after_notice =
        (is_clean ? may_have_obeyed(process, end) : process->heard_notice || process->is_aborted) ||
        process->has_answered_signal || end->was_wrapper || process->is_killed ||
        process->is_dumping_stack || job->expects_signals;
    rank->by_our_signal = (process->is_killed && end->signo == SIGKILL) ||
                          process->is_dumping_stack || end->was_wrapper ||
                          (process->heard_notice && end->signo == job->notice_signal);
    rank->had_raised = end->had_raised;
    rank->exit_took_ms = rank->after_notice ? 0 : end->exit_took_ms;
    rank->out_of_memory = end->out_of_memory && !rank->by_our_signal;
    bool is_evidence =
        !rank->after_notice || end->had_raised || !rank->by_our_signal || process->is_hung;
    if (!is_clean && is_evidence)
        text_replace(&rank->message, end->message);
    /* One rank that is not known to have finished keeps the job from succeeding. */
    if (is_clean && !rank->after_notice && !job->is_stopping && is_last_to_finish(process)) {
        process->exit_counts_ms = now_ms + host_signal_wait(now_ms - process->vitals.since_ms);
        process->host_signal_ends_ms = 0;
    }
    if (process->exit_counts_ms)
        return;
    rank->state = LOCAL_RANK_EXITED;
    /* While stopping, one report at the end says it all. */
    job->needs_report |= !job->is_stopping;
}

void process_count_exit(struct process *process) {
    struct local_job *job = process->job;
    struct local_rank *rank = process_rank(process);
    process->exit_counts_ms = 0;
    rank->state = LOCAL_RANK_EXITED;
    rank->after_notice = job->expects_signals || process->host_signal_ends_ms;
    job->needs_report |= !job->is_stopping;
    if (process->is_empty)
        process_gone(process);
}

void process_gone(struct process *process) {
    struct local_job *job = process->job;
    process->is_empty = true;
    if (process->exit_counts_ms)
        return;
    process->state = PROCESS_GONE;
    job->needs_report |=
        process->is_stopped || (process->local_rank >= 0 && !local_job_is_busy(job));
}

void local_job_cache_changed(struct local_job *job) {
    job->needs_report = true;
}

void local_job_hold_shards(struct local_job *job, bool are_needed) {
    job->has_needed_shards = are_needed;
}
