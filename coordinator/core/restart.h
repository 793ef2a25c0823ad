/* Learns from agents' hellos what the journal has missed: outcomes, whole jobs, and the time. */
#pragma once

#include "coordinator/core/model/report.h"
#include "coordinator/core/model/state.h"

/* Follows the restoring of the journal's hosts and jobs. The first three are 0 for an empty one. */
void core_restore_position(struct core *core, uint64_t journal, uint64_t position,
                           unsigned last_job_id, int64_t epoch_ms);
/* This coordinator has standbys, and has become their leader. */
void core_elected(struct core *core, const char *address);
/* The wall clock has been set, so the moments in the journal are off. */
void core_clock_was_set(struct core *core);

/* Whether the job is unknown, but an agent that has yet to dial again may have it. */
bool core_may_recall(const struct core *core, uint64_t key);

/* Whether or not the agent is then admitted. */
void restart_take_hello(struct core *core, const struct host_hello *hello);
