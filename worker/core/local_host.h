/* All that the agent knows of its host, as a pure state machine. Events only record facts: those
 * here, in shutdown.h and in job/. local_host_next (decide.h) then yields what they call for. */
#pragma once

#include "worker/core/job/local_job.h"
#include "worker/core/lease.h"
#include "worker/core/liveness.h"

/* The host's way out. Its rules are in shutdown.c. */
struct shutdown {
    char *reason;        /* Completes "host b ...". NULL while none is announced. */
    int64_t deadline_ms; /* When the host will be taken away, or NEVER. */
    int64_t stop_ms;     /* When to stop ranks that the coordinator has not, or NEVER. */
    int64_t warning_ms;  /* The deadline that --preemption-check has given, or NEVER. */

    bool is_exiting; /* The agent itself ends, and that cannot be called off. */
    int signo;       /* That it is exiting on, or 0. */
    int64_t exit_by_ms, repeats_until_ms;
    bool has_said_farewell, has_exited;
};

struct local_host {
    const char *name;
    bool forwards_signals; /* Ranks get the signal that stops the agent, in place of their usual. */
    struct liveness liveness;
    struct lease lease;
    struct shutdown shutdown;
    int64_t pace_period_ms;  /* As the coordinator asks; 0 if it takes no such reports. */
    int64_t keepers_kill_ms; /* As they were last told. */

    GPtrArray *jobs;
    guint turn;             /* Counts round `jobs`, so that none keeps the others waiting. */
    GHashTable *taken_gpus; /* By processes of any job. */
    uint64_t taken_output;  /* The sequence number up to which the coordinator has it. */

    GQueue log;
    bool needs_report;
};

/* `name` is borrowed. */
void local_host_init(struct local_host *host, const char *name, bool forwards_signals);
/* With its jobs and their processes. */
void local_host_clear(struct local_host *host);

struct local_job *local_host_add_job(struct local_host *host, const struct job_settings *settings,
                                     struct job_runner *runner);
struct local_job *local_host_find_job(const struct local_host *host, uint64_t key);
/* Whether any job's generation has processes here, or is about to. */
bool local_host_is_busy(const struct local_host *host);
/* Whether a process of any job has outlived its SIGKILL. */
bool local_host_is_stuck(const struct local_host *host);
bool local_host_has_delivered(const struct local_host *host, const struct local_job *job);
/* When keepers kill their ranks, unless the lease is renewed or the host stays after all. */
int64_t local_host_kill_time(const struct local_host *host);
void local_host_log(struct local_host *host, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Events of the link. A stamp is the time at which this agent sent what is being answered. */
void local_host_connected(struct local_host *host, int64_t now_ms);
void local_host_disconnected(struct local_host *host);
void local_host_heard(struct local_host *host);
void local_host_welcomed(struct local_host *host, int64_t now_ms, int64_t stamp_ms,
                         int64_t timeout_ms, int64_t lease_ms);
/* A stamp of 0 asks for a heartbeat. */
void local_host_heartbeat(struct local_host *host, int64_t stamp_ms, uint32_t challenge);
void local_host_set_pace_period(struct local_host *host, int64_t period_ms);
void local_host_output_taken(struct local_host *host, uint64_t sequence);

/* Its GPUs or its health, which only the shell knows, have changed. */
void local_host_changed(struct local_host *host);
/* Comes before process_exited, and before what the process had still to say. */
void local_host_process_signalled(struct local_host *host, struct process *process, int64_t now_ms,
                                  int signo);
