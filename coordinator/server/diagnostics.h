/* Gathers the facts for 'muster doctor'. Every agent describes itself and opens a probe, and then
 * dials the probes of a few others. Each of the two steps ends when all have answered, or in time.
 */
#pragma once

#include <glib.h>

#include "coordinator/core/model/host.h"
#include "coordinator/server/session.h"
#include "proto/message.h"

/* `running` lists those that are under way. The asker gets one reply. */
void diagnostics_start(GQueue *running, struct session *asker, const Wire__Examine *request);
void diagnostics_take_findings(const GQueue *running, const struct host *host,
                               const Wire__Findings *findings);
void diagnostics_cancel(struct session *asker);
