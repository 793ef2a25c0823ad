/* Gathers the facts for 'muster doctor'. The core tests the links of all hosts, and each agent
 * describes itself in the first step of that. */
#pragma once

#include <glib.h>

#include "coordinator/core/model/host.h"
#include "coordinator/server/session.h"
#include "proto/message.h"

/* `running` lists those that are under way. The asker gets one reply. */
void diagnostics_start(GQueue *running, struct session *asker, const Wire__Examine *request);
void diagnostics_take_findings(const GQueue *running, const struct host *host,
                               const Wire__Findings *findings);
/* For ACTION_LINKS_TESTED. */
void diagnostics_conclude(const GQueue *running, uint64_t key);
void diagnostics_cancel(struct session *asker);
