/* Signals to the agent. SIGUSR1 and SIGUSR2 go on to the ranks, and the rest shut it down. */
#pragma once

#include "worker/services.h"

/* They are watched until the result is released. */
GPtrArray *signals_watch(struct agent_services *services);
