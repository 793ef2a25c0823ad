#include "worker/core/job/decide.h"

#include "common/each.h"
#include "worker/core/code.h"
#include "worker/core/job/assignment.h"
#include "worker/core/job/events.h"
#include "worker/core/job/membership.h"
#include "worker/core/job/successors.h"
#include "worker/core/job/watchdog.h"
#include "worker/core/job/writes.h"

/* For a newcomer to call muster_join, unless the job has a --startup-timeout. */
#define JOIN_MS (10 * MINUTE_MS)
/* Freeing a large process takes seconds. One that needs longer is stuck in a driver. */
#define STUCK_MS (10 * SECOND_MS)
/* A hung process gets this long to print its stack. */
#define STACK_DUMP_MS SECOND_MS

static struct agent_action action_on(struct process *process, enum agent_action_kind kind) {
    return (struct agent_action){kind, .process = process};
}

/* No watchdog looks at a process that has no local rank. */
static int64_t join_deadline(const struct process *process) {
    return process->has_begun && process->membership == MEMBERSHIP_NONE &&
                   process_is_available(process)
               ? process->join_by_ms
               : NEVER;
}

/* The default doubles, so that a program that is merely slow to start gets there in the end. */
static int64_t time_to_join(const struct local_job *job) {
    return job->settings.startup_timeout_ms ?: JOIN_MS << MIN(job->overdue_newcomers, 6);
}

/* A process that has a local rank is the coordinator's to give up on. */
static int64_t stuck_time(const struct process *process) {
    return process->is_killed && process->local_rank < 0 && process->has_begun
               ? process->killed_ms + STUCK_MS
               : NEVER;
}

static bool has_stuck_process(const struct local_job *job, int64_t now_ms) {
    FOR_EACH (struct process, process, job->processes)
        if (now_ms >= stuck_time(process))
            return true;
    return false;
}

static int64_t kill_time(const struct local_job *job, const struct process *process) {
    if (process->is_killed || process->is_empty)
        return NEVER;
    if (process->is_discarded)
        return 0;
    if (process->local_rank < 0 || process->is_hung)
        return MIN(process->deadline_ms, join_deadline(process));
    if (!process_stays(process) || process->state == PROCESS_EXITED)
        return MIN(process->deadline_ms, writes_kill_time(process));
    return process->membership == MEMBERSHIP_LEAVING ? process->deadline_ms
                                                     : MIN(process->deadline_ms, job->rejoin_by_ms);
}

static struct agent_action kill_process(struct process *process, int64_t now_ms) {
    process->is_killed = true;
    process->killed_ms = now_ms;
    return action_on(process, AGENT_KILL);
}

static struct agent_action stop_process(struct local_job *job, struct process *process,
                                        int64_t now_ms) {
    if (process->is_hung && !process->is_dumping_stack) {
        process->is_dumping_stack = process->is_told = true;
        process->deadline_ms = now_ms + STACK_DUMP_MS;
        return action_on(process, AGENT_DUMP_STACK);
    }
    if (process->is_told)
        return (struct agent_action){0};
    if (process->is_stopped || !process_stays(process)) {
        process->is_told = process->is_owed_signal = true;
        return action_on(process, AGENT_TAKE_EVIDENCE);
    }
    if (process->membership < MEMBERSHIP_ADMITTED) {
        process_unassign(process);
    } else if (process->membership == MEMBERSHIP_ADMITTED && !process->is_aborted) {
        process->is_aborted = true;
        return action_on(process, AGENT_ABORT);
    }
    return (struct agent_action){0};
}

static int64_t signal_time(const struct process *process) {
    if (!process->is_owed_signal || process->is_killed)
        return NEVER;
    int64_t saved_ms = MAX(process->passed_signal_ends_ms, process->host_signal_ends_ms);
    bool is_spared = process->job->spares_signalled && saved_ms <= process->job->kill_ms;
    return MAX(writes_signal_time(process), is_spared ? saved_ms : 0);
}

/* Once the coordinator means to stop the ranks, it must know that one has finished. */
static bool exit_counts(const struct local_job *job, const struct process *process,
                        int64_t now_ms) {
    return process->exit_counts_ms && (now_ms >= process->exit_counts_ms || job->is_stopping ||
                                       job->writes.asked || job->expects_signals);
}

static struct agent_action next_ending(struct local_job *job, int64_t now_ms) {
    FOR_EACH (struct process, process, job->processes) {
        if (exit_counts(job, process, now_ms))
            process_count_exit(process);
        if (process->state == PROCESS_GONE) {
            g_ptr_array_remove(job->processes, process);
            return action_on(process, AGENT_FORGET_PROCESS);
        }
        if (now_ms >= kill_time(job, process)) {
            if (process->state == PROCESS_SPAWNING && now_ms >= process->deadline_ms)
                local_job_spawn_failed(job, process,
                                       "the program or its folder did not answer for a minute", 0);
            process->is_overdue = now_ms >= join_deadline(process);
            job->overdue_newcomers += process->is_overdue;
            if (process->is_overdue)
                local_job_delay_newcomers(job, now_ms);
            return kill_process(process, now_ms);
        }
        bool is_stopping = process->local_rank < 0 ? process->is_stopped : job->is_stopping;
        if (!is_stopping || process->is_killed || process->state >= PROCESS_EXITED)
            continue;
        struct agent_action action = stop_process(job, process, now_ms);
        if (action.kind)
            return action;
    }
    /* Only now, so that no rank's evidence shows what another's signal has caused. */
    FOR_EACH (struct process, process, job->processes) {
        if (now_ms >= signal_time(process)) {
            process->is_owed_signal = false;
            return action_on(process, AGENT_NOTICE);
        }
    }
    return (struct agent_action){0};
}

static struct agent_action next_admission(struct local_job *job) {
    FOR_EACH (struct process, process, job->processes) {
        if (!process_is_running_rank(process) || job->is_stopping)
            continue;
        if (process->membership == MEMBERSHIP_WAITING) {
            process->membership = MEMBERSHIP_ADMITTED;
            process->former_rank = process->local_rank;
            return action_on(process, AGENT_ADMIT);
        }
        if (process->membership == MEMBERSHIP_ADMITTED && job->is_invited && !process->is_invited) {
            process->is_invited = true;
            return action_on(process, AGENT_INVITE);
        }
    }
    return (struct agent_action){0};
}

/* One that is to begin at once has no time for early imports. */
static struct agent_action spawn_process(struct local_job *job, int64_t now_ms, bool is_ahead) {
    struct process *process = g_new0(struct process, 1);
    process->job = job;
    process->local_rank = process->former_rank = process->home_rank = -1;
    process->deadline_ms = now_ms + READY_MS;
    process->slot = is_ahead ? successors_missing_slot(job) : successors_free_slot(job);
    process->is_early = process->is_importing = is_ahead && successors_wanted(job) > 0;
    g_ptr_array_add(job->processes, process);
    return action_on(process, AGENT_SPAWN);
}

static int count_begun(const struct local_job *job) {
    int count = 0;
    FOR_EACH (struct process, process, job->processes)
        count += process->has_begun;
    return count;
}

/* Fails while processes that are on their way out still hold the slots or the GPUs. */
static bool begin_process(struct local_job *job, struct process *process, int64_t now_ms) {
    char **gpus = local_job_gpus(job);
    int slots = local_job_uses_grant(job) ? job->wanted : job->size;
    guint each = slots > 0 ? g_strv_length(gpus) / slots : 0;
    g_autoptr(GStrvBuilder) own = g_strv_builder_new();
    guint count = 0;
    for (; *gpus && count < each; gpus++) {
        if (!g_hash_table_contains(job->taken_gpus, *gpus)) {
            g_strv_builder_add(own, *gpus);
            count++;
        }
    }
    if (count < each || count_begun(job) >= slots)
        return false;
    process->slot = process->is_early ? process->slot : successors_free_slot(job);
    process->has_begun = true;
    /* Newcomers get their local ranks in the list's order, which must be that of their GPUs. */
    g_ptr_array_remove(job->processes, process);
    g_ptr_array_add(job->processes, process);
    watchdog_watch(process, now_ms);
    process->join_by_ms = now_ms + time_to_join(job);
    process->gpus = g_strv_builder_end(own);
    for (char **gpu = process->gpus; *gpu; gpu++)
        g_hash_table_add(job->taken_gpus, *gpu);
    return true;
}

static struct agent_action next_assignment(struct local_job *job, int64_t now_ms) {
    struct local_rank *rank = local_job_open_rank(job);
    if (!rank)
        return (struct agent_action){0};
    struct process *process = successors_choose(job);
    if (!process)
        return spawn_process(job, now_ms, false);
    if (begin_process(job, process, now_ms)) {
        assign_rank(process, rank);
        return action_on(process, AGENT_BEGIN);
    }
    if (now_ms >= job->assigned_by_ms)
        local_job_spawn_failed(job, NULL, "a process that was killed is still in its slot", 0);
    return (struct agent_action){0};
}

static struct agent_action remove_surplus(struct local_job *job, struct process *process,
                                          int64_t now_ms) {
    job->needs_report |= job->keeps_home_ranks && process->has_begun;
    if (process->membership != MEMBERSHIP_WAITING || job->is_released)
        return kill_process(process, now_ms);
    process->membership = MEMBERSHIP_ENDED;
    process->is_dismissed = true;
    process->deadline_ms = now_ms + EXIT_WAIT_MS;
    return action_on(process, AGENT_DISMISS);
}

/* By how much would be lost with it. */
static int cost_to_replace(const struct process *process) {
    return (process->membership == MEMBERSHIP_WAITING) + (process->former_rank >= 0);
}

/* The lowest home ranks stay, so that fewer ranks are renumbered. */
static bool goes_before(const struct process *one, const struct process *other) {
    if (!one->has_begun)
        return one->slot >= other->slot;
    return cost_to_replace(one) == cost_to_replace(other)
               ? one->home_rank >= other->home_rank
               : cost_to_replace(one) < cost_to_replace(other);
}

/* Slots that have not been shown to work get a held process, which proves the program and its
 * folder. Once that is done, later generations spawn theirs when they start, unless they have
 * successors. */
static struct agent_action next_preparation(struct local_job *job, int64_t now_ms) {
    int needed = MAX(job->wanted - local_job_count_assigned(job), 0);
    int available = 0, begun = 0, proven = 0;
    struct process *least[2] = {0}; /* By has_begun. */
    FOR_EACH (struct process, process, job->processes) {
        if (!process_is_available(process))
            continue;
        if (!process_has_granted_gpus(process))
            return remove_surplus(job, process, now_ms);
        available++;
        begun += process->has_begun;
        proven += process->state >= PROCESS_HELD;
        if (!least[process->has_begun] || goes_before(process, least[process->has_begun]))
            least[process->has_begun] = process;
    }
    /* Ranks that are yet to leave the generation may be the ones that have to go. */
    bool is_emptying = (job->is_stopping || job->is_invited) && local_job_count_assigned(job) > 0;
    if (local_job_open_rank(job))
        return (struct agent_action){0};
    int held_kept = job->spawn_error ? 0 : MAX(needed - begun, successors_wanted(job));
    if (least[false] && available - begun > held_kept)
        return remove_surplus(job, least[false], now_ms);
    if (least[true] && begun > needed && !(is_emptying && least[true]->former_rank >= 0))
        return remove_surplus(job, least[true], now_ms);
    if (job->spawn_error || !code_is_ready(job))
        return (struct agent_action){0};
    bool warms = job->warms && now_ms >= job->warm_after_ms;
    if (available < needed && (warms || job->ready < job->wanted))
        return spawn_process(job, now_ms, !warms);
    if (proven >= needed && job->ready < job->wanted) {
        job->ready = job->wanted;
        job->needs_report = true;
    }
    struct process *newcomer = warms ? successors_choose(job) : NULL;
    if (newcomer && begin_process(job, newcomer, now_ms)) {
        newcomer->home_rank = unused_home_rank(job, -1);
        job->needs_report |= job->keeps_home_ranks;
        return action_on(newcomer, AGENT_BEGIN);
    }
    struct process *cold = warms ? NULL : successors_find_cold(job);
    if (cold)
        return remove_surplus(job, cold, now_ms);
    if (!job->needs_report && successors_are_due(job, now_ms))
        return spawn_process(job, now_ms, true);
    return (struct agent_action){0};
}

static int64_t wake_time(const struct local_job *job, int64_t now_ms) {
    int64_t wake_ms = job->warms && job->warm_after_ms > now_ms ? job->warm_after_ms : NEVER;
    if (successors_wanted(job) > 0 && job->successors.after_ms > now_ms)
        wake_ms = MIN(wake_ms, job->successors.after_ms);
    if (local_job_open_rank(job))
        wake_ms = MIN(wake_ms, job->assigned_by_ms);
    if (local_job_awaits_rejoin(job))
        wake_ms = MIN(wake_ms, job->rejoin_report_ms);
    FOR_EACH (struct process, process, job->processes) {
        wake_ms = MIN(wake_ms, MIN(kill_time(job, process), signal_time(process)));
        wake_ms = MIN(wake_ms, process->exit_counts_ms ?: NEVER);
        if (!job->is_stuck)
            wake_ms = MIN(wake_ms, stuck_time(process));
    }
    return wake_ms;
}

/* A rank may read the notice file as soon as it has its notice. */
static struct agent_action next_announcement(struct local_job *job) {
    if (job->needs_notice_file) {
        job->needs_notice_file = false;
        return (struct agent_action){AGENT_WRITE_NOTICE, .at_ms = job->notice_deadline_ms};
    }
    if (job->needs_stop_logged) {
        job->needs_stop_logged = false;
        return (struct agent_action){AGENT_LOG_STOP};
    }
    return (struct agent_action){0};
}

struct agent_action local_job_next(struct local_job *job, int64_t now_ms) {
    struct agent_action action = next_announcement(job);
    if (action.kind || (action = next_ending(job, now_ms)).kind || (action = code_next(job)).kind)
        return action;
    struct agent_action looking = writes_next(job, now_ms);
    if (looking.kind)
        return looking;
    struct agent_action watching = watchdog_next(job, now_ms);
    if (watching.kind)
        return watching;
    if (job->is_stuck != has_stuck_process(job, now_ms)) {
        job->is_stuck = !job->is_stuck;
        return (struct agent_action){AGENT_REPORT_HOST};
    }
    if (job->has_store != job->wants_store) {
        job->has_store = job->wants_store;
        job->needs_report |= job->has_store;
        return (struct agent_action){job->has_store ? AGENT_OPEN_STORE : AGENT_CLOSE_STORE};
    }
    if (local_job_awaits_rejoin(job) && now_ms >= job->rejoin_report_ms) {
        job->rejoin_report_ms = now_ms + REJOIN_REPORT_MS;
        job->needs_report = true;
    }
    /* Other hosts wait for the report, so it goes before the slow work of spawning. */
    if (!job->needs_report && !(action = next_admission(job)).kind &&
        !(action = next_assignment(job, now_ms)).kind)
        action = next_preparation(job, now_ms);
    if (action.kind)
        return action;
    if (job->needs_report || job->successors.are_reported_warming != successors_are_warming(job)) {
        job->needs_report = false;
        job->successors.are_reported_warming = successors_are_warming(job);
        return (struct agent_action){AGENT_REPORT_JOB};
    }
    return agent_wait(MIN(MIN(looking.at_ms, watching.at_ms), wake_time(job, now_ms)));
}
