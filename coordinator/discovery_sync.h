/* Brings discovery's list to the core, and the hosts that lack an agent to the launcher. */
#pragma once

#include <stdbool.h>

#include "common/error.h"

struct coordinator_options;
struct discovery_sync;
struct event_base;
struct rounds;

struct discovery_sync *discovery_sync_new(struct event_base *base,
                                          const struct coordinator_options *options,
                                          struct rounds *rounds, bool agents_may_survive,
                                          struct muster_error *err);
/* The rest accept NULL. */
void discovery_sync_free(struct discovery_sync *sync);
/* An agent has come or gone. */
void discovery_sync_note_change(struct discovery_sync *sync);
/* Why discovery is failing, or NULL. */
const char *discovery_sync_failure(const struct discovery_sync *sync);
/* Why it has broken the loop, or NULL. It does if it fails with no list and no job to go on with.
 */
const char *discovery_sync_fatal_failure(const struct discovery_sync *sync);
const char *discovery_sync_launch_failure(const struct discovery_sync *sync, const char *host);
