/* Takes in what an agent reports of a job: its ready slots and its ranks. */
#pragma once

#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/report.h"
#include "coordinator/core/model/state.h"

void core_job_report(struct core *core, struct host *host, const struct job_report *report);
/* Ignored unless the host has ranks of the job. The plan is copied. */
void core_import_plan(struct core *core, const struct host *host, uint64_t key, const void *plan,
                      size_t size);
/* Returns false for output that the agent has sent before. `rank` is negative if none wrote it. */
bool core_job_output(struct core *core, struct host *host, uint64_t sequence, uint64_t job,
                     int generation, int rank);
/* Its output waits for our disk, so the silence of its ranks may be our doing. */
void core_output_was_held(struct core *core, const struct host *host);
void allocation_take_report(struct core *core, struct allocation *allocation,
                            const struct job_report *report);
/* Repeats what the node's agent may have missed. */
void node_resume(struct core *core, struct node *node, const struct job_report *report);
