/* Hosts come and go: hellos, heartbeats, broken links and losses. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/report.h"
#include "coordinator/core/model/state.h"

/* Any message has come from its agent. */
void core_host_heard(struct core *core, struct host *host);
void core_job_released(struct core *core, struct host *host, uint64_t key);
int core_forget(struct core *core, struct host *host, struct muster_error *err);

/* A hello with another incarnation replaces the agent of that name. */
void host_join(struct core *core, struct host *host, const struct host_hello *hello);
/* Next: what the agent has, against what it should have. Anything may have been lost either way. */
void host_reconcile(struct core *core, struct host *host, const struct host_hello *hello);
/* From now on its connection, if it has one, speaks for no host. */
void host_hang_up(struct core *core, struct host *host);
void host_link_closed(struct core *core, struct host *host);
void host_agent_exited(struct core *core, struct host *host, bool was_planned);
/* Frees a host that is not connected. */
void host_forget(struct core *core, struct host *host);
/* Gives up on hosts that are silent. Returns when to be called again. */
int64_t hosts_expire(struct core *core);
/* Whether a host that has been in touch is about to be lost, and no other has been heard lately. */
bool core_is_cut_off(const struct core *core);
