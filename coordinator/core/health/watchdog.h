/* Finds out whether a generation that has gone quiet is hung, and which rank the rest wait for. */
#pragma once

#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

void watchdog_advance(struct core *core, struct job *job);
void node_query_ranks(struct core *core, struct node *node);
