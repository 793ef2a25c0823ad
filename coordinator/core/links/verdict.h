/* Tells from what pairs of hosts have found which single hosts are at fault. */
#pragma once

#include "coordinator/core/links/member.h"

/* Sets each member's `reach`. Returns whether any dial failed. */
bool verdict_on_reach(const GPtrArray *members);
/* Whether those that are unreachable are fewer than the rest. If not, the fault may be anyone's. */
bool verdict_has_majority(const GPtrArray *members);
/* Sets each member's `rate`. Returns whether any is slow. */
bool verdict_on_rates(const GPtrArray *members);
