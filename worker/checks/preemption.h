/* --preemption-check: exit 0 means that the host is about to be taken away. */
#pragma once

#include "worker/services.h"

struct preemption *preemption_new(struct agent_services *services);
void preemption_free(struct preemption *preemption);
