/* Idle hosts are offered back to an autoscaler. They then get no new work, so it can stop them. */
#pragma once

#include <stdint.h>

#include "coordinator/core/model/host.h"
#include "coordinator/core/model/state.h"

void core_offer_host(struct core *core, struct host *host);
/* Takes back the hosts that were offered by then. `why` completes "because ...". */
void core_withdraw_offers(struct core *core, int64_t offered_by_ms, const char *why);
