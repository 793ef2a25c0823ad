/* /metrics, in Prometheus's text format. Its size does not grow with the pool's. */
#pragma once

#include <event2/buffer.h>
#include <glib.h>

#include "coordinator/api/pool.h"
#include "coordinator/standby/candidate.h"

/* `event_counts` is by kind. `pool` is NULL on a standby, and `standby` without --etcd. */
void metrics_write(const struct pool *pool, const struct standby_status *standby,
                   GTree *event_counts, struct evbuffer *out);
