/* The JSON API. Whatever grows with the pool comes by pages, and only those are described. */
#pragma once

#include <event2/keyvalq_struct.h>
#include <glib.h>
#include <jansson.h>

#include "common/error.h"
#include "coordinator/api/pool.h"
#include "coordinator/http/log_query.h"

/* `path` follows /api/v1/. Returns an HTTP status, and for HTTP_OK either the answer or the query
 * that leads to it. */
int json_api_answer(const struct pool *pool, const char *path, const struct evkeyvalq *parameters,
                    json_t **ret, struct log_query *ret_query, struct muster_error *err);
