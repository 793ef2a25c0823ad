/* Takes in how ranks are getting on. These reports are many, so they ask for no round. */
#pragma once

#include "coordinator/core/model/pace.h"

struct core;
struct host;

/* How often each agent is to report on each job. */
int64_t core_pace_period_ms(const struct core *core);
void core_pace_report(struct core *core, const struct host *host, const struct pace_report *report);
