#include "worker/core/job/membership.h"

#include "common/text.h"
#include "worker/core/job/assignment.h"

static void record_leaving(struct process *process, const char *error, bool lost_peer) {
    struct local_job *job = process->job;
    struct local_rank *rank = process_rank(process);
    rank->state = LOCAL_RANK_EXITED;
    rank->is_alive = true;
    rank->after_notice = !error || process->is_aborted || process->is_told;
    if (!rank->after_notice) {
        rank->exit_code = 1;
        rank->lost_peer = lost_peer;
        text_replace(&rank->message, error);
    }
    job->needs_report |= !job->is_stopping;
}

void process_unassign(struct process *process) {
    record_leaving(process, NULL, false);
    unassign_rank(process);
}

static bool accepts_messages(const struct process *process) {
    return process->has_begun && process->state <= PROCESS_RUNNING && !process->is_killed &&
           !process->is_hung;
}

void process_left(struct process *process, const char *error, bool lost_peer,
                  int64_t rejoin_by_ms) {
    if (!accepts_messages(process) || process->membership != MEMBERSHIP_ADMITTED)
        return;
    record_leaving(process, error, lost_peer);
    process->membership = MEMBERSHIP_LEAVING;
    process->deadline_ms = rejoin_by_ms;
}

void process_keep(struct process *process, bool home_ranks, int size) {
    struct local_job *job = process->job;
    if (!accepts_messages(process))
        return;
    job->keeps_home_ranks |= home_ranks;
    /* A newcomer only guesses at the job's size. */
    if (size > 0 && process->local_rank >= 0 && size != job->kept_size) {
        job->kept_size = size;
        job->needs_report = true;
    }
}

void process_exiting(struct process *process) {
    if (!accepts_messages(process) || process->membership != MEMBERSHIP_ADMITTED)
        return;
    process->membership = MEMBERSHIP_ENDED;
    /* It needs no notice, and an abort that it has not answered came too late to be the cause. */
    process->is_told = true;
    process->is_aborted = false;
}

void process_stepped(struct process *process, int64_t deadline_ms) {
    if (!accepts_messages(process) || process->membership == MEMBERSHIP_ENDED)
        return;
    /* An abort runs while the rank may still be in its step, so it has no say in the deadline
     * unless it has failed. */
    if (process->membership == MEMBERSHIP_LEAVING || deadline_ms == 0)
        process->deadline_ms = deadline_ms;
}

void process_joined(struct process *process) {
    struct local_job *job = process->job;
    if (!accepts_messages(process) || process->membership == MEMBERSHIP_ENDED ||
        process->deadline_ms == 0)
        return;
    process_left(process, NULL, false, NEVER);
    bool was_leaving = process->membership == MEMBERSHIP_LEAVING;
    process->membership = MEMBERSHIP_WAITING;
    process->deadline_ms = NEVER;
    job->is_in_place = true;
    job->warm_failures = 0;
    if (!was_leaving)
        job->needs_report = true;
    else if (!process->is_told)
        unassign_rank(process);
}

void process_resumed(struct process *process) {
    struct local_job *job = process->job;
    if (process->membership != MEMBERSHIP_ADMITTED)
        return;
    process_rank(process)->has_resumed = true;
    bool is_last = true;
    for (int i = 0; i < job->size; i++)
        is_last &= job->ranks[i].has_resumed;
    job->needs_report |= is_last;
}

void process_closed(struct process *process, int64_t now_ms) {
    struct local_job *job = process->job;
    if (!accepts_messages(process) || process->membership == MEMBERSHIP_NONE)
        return;
    if (process->local_rank < 0) {
        process->deadline_ms = MIN(process->deadline_ms, now_ms + EXIT_WAIT_MS);
        job->needs_report = true;
    }
    process->membership = MEMBERSHIP_ENDED;
}
