/* Ranks' output, on this node's console and in torchrun's layout of files:
 * DIR/ID_RANDOM/attempt_N/LOCAL_RANK/{stdout.log,stderr.log,error.json}. */
#pragma once

#include <event2/event.h>

#include "compat/torchrun/agent/dedicated_job.h"
#include "compat/torchrun/flags/log_plan.h"

struct logs;

/* Makes the plan's folder. The plan and the id must outlive it. */
struct logs *logs_new(struct event_base *base, const struct log_plan *plan, const char *id,
                      struct muster_error *err);
/* A temporary folder that got no file is removed. */
void logs_free(struct logs *logs);
/* Attempts are counted afresh, so the next rank begins a new ID_RANDOM. */
void logs_begin_run(struct logs *logs);

/* These need the writer. */
void logs_open_rank(struct logs *logs, struct dedicated_rank *rank);
void logs_add(struct dedicated_rank *rank, bool is_stderr, const char *bytes, size_t length);
void logs_close_rank(struct dedicated_rank *rank);
