/* --http: a read-only view of the coordinator, for browsers, scripts and Prometheus. */
#pragma once

#include "coordinator/coordinator.h"

struct http;

/* A port of 0 is replaced by the one chosen. The credential is made in the state directory. */
struct http *http_new(struct coordinator *coordinator, struct endpoint *endpoint,
                      struct muster_error *err);
/* These two accept NULL. */
void http_free(struct http *http);
void http_count_event(struct http *http, const Wire__Event *event);
