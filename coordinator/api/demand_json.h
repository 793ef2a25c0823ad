/* The pool's demand as JSON, as docs/discovery.md describes it. */
#pragma once

#include <jansson.h>

#include "coordinator/api/pool.h"
#include "coordinator/core/scaling/demand.h"

struct demand demand_of_pool(const struct pool *pool);
json_t *demand_describe(const struct demand *demand);
