/* A job from submission to its end, and what operators ask of it on the way. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"
#include "coordinator/core/model/event.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

#define NOT_SUBMITTED "the job was not submitted: "

/* Makes a pending job, which core_find_job finds once the journal has it. The key is new, and the
 * policy has passed job_policy_check and is copied. `spec` only comes back in ACTION_JOB_SUBMITTED.
 */
struct job *core_submit(struct core *core, uint64_t key, const struct job_policy *policy,
                        GBytes *spec, struct muster_error *err);
/* Ids go on from those of earlier coordinators, so that no job is taken for an older one. */
void core_skip_job_ids(struct core *core, unsigned last_id);
/* Something has changed that the shell keeps in the job's row of the journal. */
void core_job_data_changed(struct core *core, uint64_t key);
/* After a restart, for each event in the job's log. That may be ahead of the journal, and nothing
 * is to be reported twice. */
void core_recall_event(struct core *core, uint64_t key, enum event_code code, int generation);
void core_cancel(struct core *core, struct job *job, bool at_once);
/* 0 keeps a bound as it is. */
int core_scale(struct core *core, struct job *job, int min, int max, struct muster_error *err);
int core_signal(struct core *core, struct job *job, int signo, struct muster_error *err);

/* It is pending. */
struct job *job_add(struct core *core, struct job_name name, const struct job_policy *policy);
void job_activate(struct core *core, struct job *job);
/* Returns it, for the caller to free. It must be neither pending, active nor in the history. */
struct job *job_remove(struct core *core, struct job *job);
void job_advance(struct core *core, struct job *job);
