/* Answers the coordinator's requests for the stacks of a job's ranks. */
#pragma once

#include <glib.h>

#include "proto/message.h"
#include "worker/services.h"

/* `running` holds the readings that are under way, and frees them with stacks_free_reading. */
void stacks_obey(struct agent_services *services, GPtrArray *running,
                 const Wire__StackRequest *request);
void stacks_free_reading(void *self);
