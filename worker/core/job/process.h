/* A process that is, or is ready to become, a rank. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "worker/core/job/pace.h"

enum process_state {
    PROCESS_SPAWNING,
    PROCESS_HELD, /* Just before its exec. */
    PROCESS_RUNNING,
    PROCESS_EXITED, /* Some of its descendants may be left. */
    PROCESS_GONE,
};

/* Where a process stands with libmuster. */
enum membership {
    MEMBERSHIP_NONE,
    MEMBERSHIP_WAITING, /* In muster_join. */
    MEMBERSHIP_ADMITTED,
    MEMBERSHIP_LEAVING, /* In its reset sequence. */
    MEMBERSHIP_ENDED,   /* It has closed the library, or been dismissed. */
};

/* What the watchdog has seen of it in its present generation. */
struct vitals {
    struct pulse_reading pulse;
    int64_t since_ms, first_beat_ms, last_beat_ms; /* The beats' are NEVER before the first. */
    struct hook_reading hooks;
    bool has_heartbeats; /* Until it has, what Python's hooks see counts as beats. */
    /* In the latest survey. */
    bool needs_probe, owes_answer;
    int activity; /* An enum activity. */
    int64_t collectives;
};

struct process {
    struct local_job *job;
    enum process_state state;
    enum membership membership;
    int local_rank;  /* -1 while it has none. */
    int former_rank; /* In the last generation that admitted it, or -1. */
    int home_rank;   /* The RANK that it began with, or -1. */
    int slot; /* Whose imports it goes by. Unless the job is in place, the local rank it is for. */
    int pid;
    bool is_early, is_importing; /* It has an early interpreter, which is not done yet. */
    bool has_begun;              /* It has been let go to its exec. */
    char **gpus;                 /* Its own, from then on. */
    bool is_told;                /* A stop has come to it, or it needs none. */
    bool heard_notice;           /* And it was still there then. */
    bool is_owed_signal;
    bool is_invited, is_aborted, is_dismissed, is_hung, is_dumping_stack, is_killed;
    bool is_discarded;
    bool is_stopped;    /* A stop for good found it waiting for a local rank. */
    bool is_overdue;    /* It was killed for not joining by `join_by_ms`. */
    int64_t join_by_ms; /* Once it has begun, and for as long as it has no local rank. */
    int64_t killed_ms;
    int64_t deadline_ms; /* To be ready by; later, to have rejoined or be gone by. */
    struct vitals vitals;

    int64_t wrote_ms; /* When it was last seen to write a checkpoint, or 0. */
    bool writer_survives_signal;
    /* Until when an exit 0 may be the answer to a signal: one that was only passed on, and one that
     * came to the agent or to the rank itself, and so perhaps to the whole host. */
    int64_t passed_signal_ends_ms, host_signal_ends_ms;
    bool was_asked_to_end; /* From outside. No kill follows, so it may save for however long. */
    bool has_answered_signal;
    int64_t exit_counts_ms; /* Its exit 0 is held back until then; or 0. */
    bool is_empty;          /* Meanwhile, its last descendant has gone. */

    struct process_io *io; /* The shell's own pointer. The core never looks at it. */
};

/* Whether it is neither gone nor on its way out. */
static inline bool process_is_wanted(const struct process *process) {
    return process->state <= PROCESS_RUNNING && !process->is_killed && !process->is_told &&
           !process->is_stopped && process->membership != MEMBERSHIP_ENDED;
}

/* Whether it has no local rank, and could have one. */
static inline bool process_is_available(const struct process *process) {
    return process->local_rank < 0 && process_is_wanted(process);
}

static inline bool process_is_running_rank(const struct process *process) {
    return process->local_rank >= 0 && process->state == PROCESS_RUNNING;
}
