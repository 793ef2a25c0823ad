/* Takes in what an agent says of its host: health checks, GPU faults and a coming shutdown. */
#pragma once

#include "coordinator/core/model/host.h"
#include "coordinator/core/model/report.h"
#include "coordinator/core/model/state.h"

void core_host_report(struct core *core, struct host *host, const struct host_report *report);
void host_check_health(struct core *core, struct host *host);
