/* Which agents and jobs are let in.
 *
 * An agent that claims a name in use waits while the incumbent is asked for a heartbeat: its
 * answer refuses the newcomer, and the end of that link admits it. While the incumbent may
 * have ranks, though, only its successor in the same state directory is admitted. A job waits until
 * the journal has it.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"
#include "coordinator/core/model/connection.h"
#include "coordinator/core/model/report.h"
#include "coordinator/core/model/state.h"

/* An agent has said hello. ACTION_WELCOME or ACTION_REFUSE follows, and `hello` must last until
 * then. The connection is valid until core_disconnect. */
struct connection *core_connect(struct core *core, const struct host_hello *hello, void *context);
void core_disconnect(struct core *core, struct connection *connection);
/* From an agent that speaks for a host, with the last challenge that it has had on this link. */
void core_heartbeat(struct core *core, struct connection *connection, uint32_t challenge);
/* The agent has exited, and every process that it started is known to be gone. */
void core_agent_exited(struct core *core, struct host *host, bool was_planned);
/* Whether an agent of that name must be let in even if links are scarce, so that a full
 * coordinator can still recover its jobs. */
bool core_needs_agent(const struct core *core, const char *name);

/* Drops a pending job, which ACTION_JOB_REJECTED then reports. */
void core_reject_job(struct core *core, uint64_t key, const char *why);

void admission_accept_job(struct core *core, struct job *job);
