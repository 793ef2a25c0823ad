/* /metrics, in Prometheus's text format. Its size does not grow with the pool's. */
#pragma once

#include <event2/buffer.h>
#include <glib.h>

#include "coordinator/api/pool.h"

/* `event_counts` is by kind. */
void metrics_write(const struct pool *pool, GTree *event_counts, struct evbuffer *out);
