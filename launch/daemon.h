/* What the coordinator, the agent and the two embedded together set up alike. */
#pragma once

#include <event2/event.h>

#include "common/address.h"
#include "common/error.h"

#define DEFAULT_HOST_TIMEOUT_MS (10 * SECOND_MS)
#define DEFAULT_LEADER_TIMEOUT_MS (3 * SECOND_MS)
#define DEFAULT_LEASE_MS (15 * MINUTE_MS)

/* Raises the descriptor limit, and returns a loop whose timers are good to a millisecond. */
struct event_base *daemon_loop_new(void);
/* Runs until the loop is broken, or SIGTERM or SIGINT comes. */
void daemon_run_until_stopped(struct event_base *base);
/* The default --state-dir of that name. */
char *daemon_state_dir(const char *name);
/* A temporary one. NULL on failure. */
char *daemon_temporary_dir(struct muster_error *err);
/* This machine's name if it may be a host's, and else `fallback`. */
const char *daemon_host_name(const char *fallback);
/* An address to advertise is looked up once, so that ranks are only ever given numbers. Returns
 * the port that came with it, which is 0 for none, or a negative errno. */
int daemon_resolve_address(const char *given, struct address_text *ret, struct muster_error *err);

/* Takes NOTIFY_SOCKET out of the environment, so that no child speaks for the daemon. Call it
 * before the process has threads. */
void daemon_notify_open(void);
/* Sends lines such as READY=1 to the service manager, if there is one. It never blocks. */
void daemon_notify(const char *format, ...) MUSTER_PRINTF(1);
