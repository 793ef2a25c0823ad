/* Tells of a generation that has stopped making progress, and of the rank that it waits for. It
 * ends nothing. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "coordinator/core/model/job.h"
#include "coordinator/core/model/pace.h"
#include "coordinator/core/model/state.h"

/* `before` is the rank's last report, or all zero. */
void stalls_take_pace(struct core *core, struct job *job, int rank, const struct pace *before,
                      const struct pace *pace);
/* Returns whether there is a new stall, for which the watchdog is to query the ranks. */
bool stalls_advance(struct core *core, struct job *job);
void stalls_take_answers(struct core *core, struct job *job);

/* Makes that rank the generation's `awaited`, and asks for its stack. */
void stalls_await(struct core *core, struct job *job, const struct node *node, int local_rank);
/* `stack` is NULL if it has none. */
void core_rank_stack(struct core *core, uint64_t key, uint64_t serial, const char *stack);
