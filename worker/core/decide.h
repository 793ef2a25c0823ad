/* What the host's state calls for next. */
#pragma once

#include "worker/core/local_host.h"

/* Call it after any event, and again after each action until it returns AGENT_WAIT. */
struct agent_action local_host_next(struct local_host *host, int64_t now_ms);
