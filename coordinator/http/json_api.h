/* The JSON API. Whatever grows with the pool comes by pages, and only those are described. */
#pragma once

#include <event2/keyvalq_struct.h>
#include <glib.h>
#include <jansson.h>

#include "common/error.h"
#include "coordinator/api/pool.h"

/* `path` follows /api/v1/, and `charts` is for charts_describe. Returns an HTTP status, and for
 * HTTP_OK the answer. */
int json_api_answer(const struct pool *pool, GQueue *charts, const char *path,
                    const struct evkeyvalq *parameters, json_t **ret, struct muster_error *err);
