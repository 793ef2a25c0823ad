/* Says when a rank's heartbeat is overdue, and gathers everyone's vitals when the coordinator asks.
 * Who is to blame is for the coordinator to say, which sees all hosts. */
#pragma once

#include "worker/core/action.h"
#include "worker/core/job/local_job.h"

/* A generation starts. Heartbeats count from the last pulses that were read. */
void watchdog_start(struct local_job *job, int64_t now_ms);
/* The same for one process. */
void watchdog_watch(struct process *process, int64_t now_ms);
void watchdog_pulse_read(struct process *process, int64_t now_ms, struct pulse_reading pulse);
void watchdog_hooks_read(struct process *process, int64_t now_ms, struct hook_reading hooks);
void watchdog_survey(struct local_job *job, int64_t now_ms, uint32_t serial);
void watchdog_probed(struct process *process, int activity);
void watchdog_answered(struct process *process, uint32_t serial, int64_t collectives);

/* Whether the start-up time-out applies to it, and not the one for hangs. */
bool watchdog_is_starting(const struct process *process, int64_t now_ms);
/* When the pause of its watch ends, or ended. 0 if it has had none. */
int64_t watchdog_pause_end(const struct process *process);
/* AGENT_READ_PULSES, AGENT_PROBE or AGENT_WAIT. It may also call for a report. */
struct agent_action watchdog_next(struct local_job *job, int64_t now_ms);
