/* --http: a read-only view of the coordinator, for browsers, scripts and Prometheus. */
#pragma once

#include "coordinator/coordinator.h"
#include "coordinator/standby/candidate.h"

struct http;

/* A port of 0 is replaced by the one chosen. The credential is made in the state directory.
 * `standby` is NULL for a coordinator that has no standbys. */
struct http *http_new(struct event_base *base, const struct coordinator_options *options,
                      const struct standby_status *standby, struct endpoint *endpoint,
                      struct muster_error *err);
/* These three accept NULL. While there is no coordinator to show, it shows `standby`. */
void http_show(struct http *http, struct coordinator *coordinator);
void http_free(struct http *http);
void http_count_event(struct http *http, const Wire__Event *event);
