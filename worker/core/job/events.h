/* Records the orders about a job, and what becomes of its processes. */
#pragma once

#include "worker/core/job/local_job.h"

struct prepare_order {
    uint32_t serial;
    int slots;
    char *const *gpus; /* NULL-terminated, like the next. */
    bool is_in_place, warms;
    const int *home_ranks;
    size_t home_rank_count;
    int spare_home;
    bool keeps_home_ranks;
};

struct start_order {
    int generation, size;
    char *const *gpus;
    bool serves_store;
    int first_rank;
    bool is_in_home_order;
};

struct stop_order {
    int generation, signo;
    int64_t kill_ms;
    bool keeps_store;
    bool keeps_ranks; /* Those that use muster_join get no signal, and until `rejoin_by_ms`. */
    int64_t rejoin_by_ms;
    bool has_hung_rank;
    int hung_rank;
    const char *reason;    /* NULL if the ranks need not be told why. */
    int64_t write_kill_ms; /* For ranks that are writing a checkpoint, if it is after `kill_ms`. */
    bool spares_signalled; /* Those that may be saving on a signal that was passed on. */
};

struct process_end {
    int exit_code, signo;
    bool had_raised, out_of_memory;
    const char *message;
    /* For an exit 0: it can have known of no signal that it was sent, and of no notice file. */
    bool missed_signals, missed_notice_file;
    bool was_wrapper; /* It died of a signal that was passed on, and that its program handles. */
    int exit_took_ms; /* Since it began the traceback that it ended with, or 0. */
};

/* Orders. A repeated or stale one changes nothing; start returns whether it was new. */
void local_job_prepare(struct local_job *job, const struct prepare_order *order);
bool local_job_start(struct local_job *job, int64_t now_ms, const struct start_order *order);
void local_job_invite(struct local_job *job, int generation, const char *reason,
                      int64_t deadline_ms);
void local_job_stop(struct local_job *job, int64_t now_ms, const struct stop_order *order);
/* The agent's own stop. Ranks get the job's grace, or until `deadline_ms`. */
void local_job_stop_unasked(struct local_job *job, int64_t now_ms, int signo, int64_t deadline_ms,
                            const char *reason);
void local_job_release(struct local_job *job);

void local_job_saw_write(struct local_job *job);
void local_job_output_queued(struct local_job *job, uint64_t sequence);
/* `process` is NULL if it is the store that could not be opened. */
void local_job_spawn_failed(struct local_job *job, struct process *process, const char *message,
                            int exit_code);
/* One that keeps dying before it has a local rank is started again ever more slowly. */
void local_job_delay_newcomers(struct local_job *job, int64_t now_ms);

void process_held(struct process *process, int pid);
void process_running(struct process *process);
/* Its early interpreter has taken its place. */
void process_taken_over(struct process *process, int pid);
/* `was_there` is false if it was on its way out already. */
void process_noticed(struct process *process, bool was_there);
/* A signal is passed on to it, which may have come to all of the host's processes, or not. */
void process_signal_passed(struct process *process, int64_t now_ms, bool came_to_host);
/* It has handled a signal that came from outside it, and not through muster. */
void process_signal_handled(struct process *process, int64_t at_ms, bool asks_to_end);
void process_exited(struct process *process, int64_t now_ms, const struct process_end *end);
/* An exit 0 that was held back now counts, as the rank's own unless a signal has come. */
void process_count_exit(struct process *process);
void process_gone(struct process *process);

/* What its cache holds, which only the shell knows, is worth a report. */
void local_job_cache_changed(struct local_job *job);
void local_job_hold_shards(struct local_job *job, bool are_needed);
