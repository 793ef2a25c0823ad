/* The orders that start and stop one host's ranks. */
#pragma once

#include <stdint.h>

#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/state.h"

void node_start(struct core *core, struct node *node);
void node_invite(struct core *core, struct node *node);
void node_ask_of_writes(struct core *core, struct node *node);
void node_stop(struct core *core, struct node *node);
/* Has the agent kill what it has of a job. The host takes no work until that is done. */
void host_evict(struct core *core, struct host *host, uint64_t job);
