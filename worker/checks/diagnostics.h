/* The agent's part in 'muster doctor': it describes its limits, opens a probe for other agents to
 * dial, and dials theirs. A probe sends one line and reads nothing. */
#pragma once

#include "proto/message.h"
#include "worker/services.h"

/* `running` holds those that are under way, and frees them with diagnostics_free. */
void diagnostics_obey(struct agent_services *services, GPtrArray *running,
                      const Wire__Examine *order);
void diagnostics_free(void *self);
