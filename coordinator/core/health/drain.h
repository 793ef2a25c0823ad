/* Operators take a host out of use, and put it back. */
#pragma once

#include <stdint.h>

#include "coordinator/core/model/host.h"
#include "coordinator/core/model/state.h"

void core_drain(struct core *core, struct host *host, enum drain_mode mode, int64_t within_ms);
void core_undrain(struct core *core, struct host *host);
/* For `muster chaos`: drains or, with DRAIN_NONE, undrains, unless an operator has drained it. */
void core_chaos_drain(struct core *core, struct host *host, enum drain_mode mode);
