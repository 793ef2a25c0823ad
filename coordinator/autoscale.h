/* --autoscale: tells a command of the pool's demand, and offers it the idle hosts. */
#pragma once

#include "coordinator/api/pool.h"

struct autoscale;

/* Also without a command, since an earlier coordinator may have left hosts on offer. */
struct autoscale *autoscale_new(const struct pool *pool);
/* Kills a command that is running. Accepts NULL. */
void autoscale_free(struct autoscale *autoscale);
/* Why the last run failed, or NULL. Accepts NULL. */
const char *autoscale_failure(const struct autoscale *autoscale);
