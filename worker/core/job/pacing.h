/* Keeps each local rank's pace (pace.h) up to date, and says when to report them. */
#pragma once

#include "worker/core/action.h"
#include "worker/core/job/local_job.h"

void pacing_start(struct local_job *job, int64_t now_ms, bool has_rank_zero);
/* Both before the watchdog hears of the same reading. */
void pacing_pulse_read(struct process *process, const struct pulse_reading *pulse);
void pacing_hooks_read(struct process *process, const struct hook_reading *hooks,
                       const struct step_mark *marks, size_t count);
/* It is about to end or to leave, and its pages have just been read. */
void pacing_rank_ended(const struct process *process);

/* How many samples a rank's report may have. */
size_t pacing_samples_most(int64_t period_ms);
/* AGENT_REPORT_PACE or AGENT_WAIT. The period is 0 while the coordinator takes no reports. */
struct agent_action pacing_next(struct local_job *job, int64_t period_ms, int64_t now_ms);
