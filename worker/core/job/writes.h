/* Spares ranks that are in the middle of writing a checkpoint: when to look for them, and what
 * that does to their signal and their kill. */
#pragma once

#include "worker/core/action.h"
#include "worker/core/job/local_job.h"

/* A file that has been open for this long is no checkpoint. */
int64_t writes_long_open_ms(const struct job_settings *settings);

/* A generation starts. */
void writes_start(struct local_job *job, int64_t now_ms);
/* Its stop begins. */
void writes_stop(struct local_job *job, int64_t now_ms);
/* Until then, the coordinator wants to hear whether any rank is writing. */
void writes_survey(struct local_job *job, int64_t now_ms, uint32_t serial);
/* The answer to AGENT_LOOK_FOR_WRITES: the first for each rank that is writing, then the second. */
void writes_found(struct process *process, int64_t now_ms, bool survives_signal);
void writes_looked(struct local_job *job, int64_t now_ms);

/* Whether a look has to take it in. */
bool writes_may_come_from(const struct process *process);
/* When a process that is owed its signal gets it, unless a look shows otherwise before. */
int64_t writes_signal_time(const struct process *process);
int64_t writes_kill_time(const struct process *process);
/* AGENT_LOOK_FOR_WRITES or AGENT_WAIT. */
struct agent_action writes_next(struct local_job *job, int64_t now_ms);
