/* What the coordinator, the agent and the two embedded together set up alike. */
#pragma once

#include <event2/event.h>

#define DEFAULT_HOST_TIMEOUT_MS (10 * SECOND_MS)
#define DEFAULT_LEASE_MS (15 * MINUTE_MS)

/* Raises the descriptor limit, and returns a loop whose timers are good to a millisecond. */
struct event_base *daemon_loop_new(void);
/* Runs until the loop is broken, or SIGTERM or SIGINT comes. */
void daemon_run_until_stopped(struct event_base *base);
/* The default --state-dir of that name. */
char *daemon_state_dir(const char *name);
