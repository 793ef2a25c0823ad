/* Hosts come and go: hellos, heartbeats, broken links and losses. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/report.h"
#include "coordinator/core/model/state.h"

/* A hello with another incarnation replaces the agent of that name. */
struct host *core_host_hello(struct core *core, const struct host_hello *hello);
void core_host_heard(struct core *core, struct host *host);
/* A hint that its report is about to come. */
void core_prefetch_host(const struct host *host);
void core_job_released(struct core *core, struct host *host, uint64_t key);
void core_link_closed(struct core *core, struct host *host);
/* The agent has exited, and every process that it started is known to be gone. */
void core_host_farewell(struct core *core, struct host *host, bool was_planned);
int core_forget(struct core *core, struct host *host, struct muster_error *err);

/* Gives up on hosts that are silent. Returns when to be called again. */
int64_t hosts_expire(struct core *core);
