/* The agent's /healthz and /readyz, for an orchestrator's probes. */
#pragma once

#include "common/address.h"

struct probe;
struct event_base;

struct probe *probe_new(struct event_base *base, struct endpoint *endpoint,
                        struct muster_error *err);
/* A new probe is not ready. */
void probe_set_ready(struct probe *probe, bool is_ready);
void probe_free(struct probe *probe);
