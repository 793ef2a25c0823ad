/* One job on this host, and what can be read from it. events.h, membership.h and watchdog.h record
 * what happens to it, and decide.h says what follows. */
#pragma once

#include <glib.h>

#include "common/duration.h"
#include "worker/core/job/process.h"

#define STUCK_FAULT "a process has outlived SIGKILL"
/* For a process to be ready to exec, and for a local rank's GPUs to be free. */
#define READY_MS MINUTE_MS
/* For one that is no longer needed to exit by itself. */
#define EXIT_WAIT_MS (2 * SECOND_MS)
/* During a long reset sequence, the coordinator hears this often that nothing is stuck. */
#define REJOIN_REPORT_MS (2 * SECOND_MS)

enum local_rank_state {
    LOCAL_RANK_STARTING,
    LOCAL_RANK_RUNNING,
    LOCAL_RANK_EXITED,
    LOCAL_RANK_NOT_SPAWNED,
};

/* What became of one of the generation's ranks on this host. */
struct local_rank {
    enum local_rank_state state;
    char **gpus;   /* NULL until it is assigned to a process. */
    int home_rank; /* Of that process. */
    int pid, exit_code, signo, exit_took_ms;
    bool after_notice, by_our_signal, had_raised, out_of_memory;
    bool is_alive, lost_peer; /* It left the generation rather than exited. */
    bool has_resumed;
    char *message;
    struct local_pace pace;
};

struct job_settings {
    uint64_t key;
    int notice_signal;
    int64_t grace_ms;
    int64_t startup_timeout_ms, hang_timeout_ms; /* 0 for none. */
    bool has_code;                               /* Files are shipped with it. */
};

/* Successors are processes that are held for the next generation, each with an interpreter that
 * does its imports early. */
struct successors {
    int wanted;  /* 0 while nothing is known to import, or they cannot be had. */
    int at_once; /* How many may be importing. */
    int64_t after_ms;
    bool are_reported_warming;
};

struct watchdog {
    bool is_on;               /* From the first start. */
    int64_t tick_ms, read_ms; /* The next reading of pulses, and one yet to be judged; or NEVER. */
    bool is_quiet;            /* Some rank's heartbeat is overdue. */
    uint32_t asked, answered; /* Serials of surveys. */
    int64_t answers_due_ms;   /* NEVER while no survey is open. */
};

/* See pacing.h. */
struct pacing {
    int64_t reported_ms; /* Or when the generation started. */
    bool has_rank_zero, has_reported;
    bool has_last_steps; /* Of a rank that has ended, and they are yet to be reported. */
};

/* See writes.h. */
struct writes {
    int64_t wanted_ms;            /* When a stop or a survey last called for a look. */
    bool is_fresh, will_be_fresh; /* One that began after that has ended, or is under way. */
    bool is_looking;
    int64_t look_began_ms, looked_ms, next_look_ms;
    uint32_t asked, answered; /* Serials of the coordinator's surveys, or 0. */
    bool is_writing;          /* The answer. */
};

/* See ../code.h. */
enum code_state {
    CODE_NONE,
    CODE_MISSING,
    CODE_COMING,
    CODE_FAILED,
    CODE_READY,
    CODE_LEAVING,
    CODE_GONE
};

struct local_job {
    struct job_settings settings;
    GHashTable *taken_gpus; /* Shared by all jobs of the host. */
    uint32_t prepare_serial;
    int wanted, ready;
    char **granted_gpus;
    char *spawn_error;
    int spawn_exit_code; /* 0 if trying again may help. */
    enum code_state code;

    bool is_in_place;      /* The job's ranks use muster_join. */
    bool warms;            /* Missing ones are to be started before they have a local rank. */
    bool keeps_home_ranks; /* A rank has asked for that. */
    GArray *granted_homes;
    int spare_home; /* Where to count from if those run out. */
    int warm_failures;
    int64_t warm_after_ms;
    int overdue_newcomers;
    bool is_stuck; /* A process without a local rank has outlived SIGKILL, and holds a slot. */

    struct successors successors;

    int generation; /* -1 before the first. */
    struct local_rank *ranks;
    int size;
    int kept_size; /* The world size that one of its ranks has asked for, or 0. */
    char **gpus;
    int64_t assigned_by_ms;
    bool wants_store, has_store;
    bool saw_write;
    struct watchdog watchdog;
    struct writes writes;
    struct pacing pacing;

    bool is_invited; /* To leave the generation at a convenient step. */
    bool is_stopping, keeps_ranks, spares_signalled;
    char *reset_cause;
    bool needs_notice_file, needs_stop_logged;
    int notice_signal;
    int64_t notice_deadline_ms, kill_ms, rejoin_by_ms, rejoin_report_ms;
    int64_t write_kill_ms; /* In place of `kill_ms`, for ranks that are writing. Never earlier. */
    int64_t lease_noticed_ms; /* The end of the lease of which its ranks have had notice. */
    bool expects_signals; /* The host is going down, and whatever ends a rank now is its notice. */
    bool is_released;
    bool has_needed_shards; /* They may have to be handed over before the agent exits. */

    GPtrArray *processes;
    uint64_t last_output; /* Its sequence number. */
    bool needs_report;
    struct job_runner *runner; /* The shell's own pointer. The core never looks at it. */
};

struct local_job *local_job_new(const struct job_settings *settings, GHashTable *taken_gpus);
/* With the processes that it still has. */
void local_job_free(struct local_job *job);
void local_job_enter_generation(struct local_job *job, int generation, int size);
/* It has been taken out of its job's list. */
void process_free(struct process *process);

/* NULL if it has none. */
struct local_rank *process_rank(const struct process *process);
bool process_has_granted_gpus(const struct process *process);
/* Whether a stop is left to its library rather than to signals. */
bool process_stays(const struct process *process);
/* Whether it could take a local rank without starting afresh. */
bool process_is_warm(const struct process *process);

/* The first that still needs a process, or NULL. */
struct local_rank *local_job_open_rank(const struct local_job *job);
int local_job_count_assigned(const struct local_job *job);
int local_job_count_warm(const struct local_job *job);
/* Whether the generation has processes here, or is about to. */
bool local_job_is_busy(const struct local_job *job);
/* Whether it is busy with a reset sequence, or a write, that is within its time. */
bool local_job_awaits_rejoin(const struct local_job *job);
/* The serial to report. One of writes is answered only while no rank is writing. */
uint32_t local_job_answered_survey(const struct local_job *job);
/* Whether it is released, and nothing of it runs any more. */
bool local_job_is_over(const struct local_job *job);
/* Whether a process that begins now takes its GPUs from the grant, not from the generation. */
bool local_job_uses_grant(const struct local_job *job);
/* The GPUs from which a process that begins now gets its own. */
char **local_job_gpus(const struct local_job *job);
/* A local rank's GPUs if they are not those that its start named, or else NULL. */
char **local_job_other_gpus(const struct local_job *job, const struct local_rank *rank);
