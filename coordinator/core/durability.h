/* What the journal must write, and which actions wait until it has.
 *
 * A start cannot be taken back, agents forget a job once it is released, and whoever has heard of a
 * job's end acts on it. So these wait until the journal has the job as it stands, and so does the
 * news of a generation that the journal lacks. What follows them for the same job and the same
 * receiver waits too, to stay in order. Nothing else does.
 *
 * While commits fail nothing waits: a job is better off running unrecorded than standing still. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "coordinator/core/model/action.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

enum commit_need { COMMIT_NOT_NEEDED, COMMIT_SOON, COMMIT_NOW };

/* While none is under way. */
enum commit_need core_commit_need(const struct core *core);
/* Asks for a commit of all that has happened so far. Returns what `commits_ended` will then be. */
uint64_t core_request_commit(struct core *core);

/* One at a time, and only when all actions have been taken. The caller must take its snapshots of
 * what is listed before any further input. A host or job that is not found is to be deleted. */
const struct changes *core_begin_commit(struct core *core);
const struct job *core_find_changed_job(const struct core *core, struct job_name name);
/* `failure` is NULL if it succeeded. After a failure the changes stay unsaved, and jobs that were
 * submitted with it are rejected. */
void core_end_commit(struct core *core, const char *failure);

/* Returns true if it has taken the action over. It will put it in `core->released` later. */
bool durability_hold(struct core *core, struct action *action);
void durability_init(struct core *core);
void durability_clear(struct core *core);
