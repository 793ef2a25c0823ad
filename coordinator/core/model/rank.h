/* One rank of a generation, as its agent last reported it.
 * The journal holds the values of these enums, so new ones go at the end. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum rank_state { RANK_STARTING, RANK_RUNNING, RANK_EXITED, RANK_NOT_SPAWNED };

enum rank_activity { RANK_IS_ASLEEP, RANK_IS_WAITING, RANK_IS_BUSY, RANK_IS_STOPPED };

/* What the watchdog's latest query showed of a running rank. */
struct rank_progress {
    enum rank_activity activity;
    bool has_heartbeat, is_unresponsive;
    int64_t quiet_for_ms, heartbeats_for_ms, unpaused_for_ms;
    int64_t step, collectives; /* The latter is negative if unknown. */
};

/* Every reset of a large job makes and fills these anew, so it fits one cache line. */
struct rank {
    enum rank_state state;
    int pid;
    int exit_code, signo;
    bool after_notice;  /* It was still running when its agent told it to stop. */
    bool by_our_signal; /* `signo` is one that its agent sent. */
    bool had_raised;    /* It had begun a traceback before the notice. */
    bool out_of_memory;
    bool is_alive;  /* It has left the generation rather than exited. */
    bool lost_peer; /* By its own account, its error is only that. */
    bool has_resumed;
    uint8_t exit_took_ms;           /* At least this long, from the start of its traceback. */
    struct rank_progress *progress; /* NULL if unknown. */
    char *const *gpus;              /* Only in a report. */
    size_t gpu_count;
    char *message;       /* Its traceback or last lines, or NULL. */
    uint64_t exit_order; /* In which the core heard of exits. */
};

/* Only an exit 0 before any notice means that the work is done. */
static inline bool rank_has_finished(const struct rank *rank) {
    return rank->state == RANK_EXITED && !rank->exit_code && !rank->signo && !rank->after_notice;
}

static inline bool rank_lives(const struct rank *rank) {
    return rank->state < RANK_EXITED || rank->is_alive;
}
