/* Asks after the ranks of a generation that has gone quiet, and finds out whether it is hung. */
#pragma once

#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

void watchdog_advance(struct core *core, struct job *job);
void node_query_ranks(struct core *core, struct node *node);
