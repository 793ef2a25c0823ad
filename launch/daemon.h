/* What the coordinator, the agent and the two embedded together set up alike. */
#pragma once

#include <event2/event.h>

#include "common/error.h"

#define DEFAULT_HOST_TIMEOUT_MS (10 * SECOND_MS)
#define DEFAULT_LEASE_MS (15 * MINUTE_MS)

/* Raises the descriptor limit, and returns a loop whose timers are good to a millisecond. */
struct event_base *daemon_loop_new(void);
/* Runs until the loop is broken, or SIGTERM or SIGINT comes. */
void daemon_run_until_stopped(struct event_base *base);
/* The default --state-dir of that name. */
char *daemon_state_dir(const char *name);

/* Takes NOTIFY_SOCKET out of the environment, so that no child speaks for the daemon. Call it
 * before the process has threads. */
void daemon_notify_open(void);
/* Sends lines such as READY=1 to the service manager, if there is one. It never blocks. */
void daemon_notify(const char *format, ...) MUSTER_PRINTF(1);
