/* --health-check: run at the start, when the coordinator asks, and for as long as it fails. */
#pragma once

#include "proto/message.h"
#include "worker/services.h"

struct health *health_new(struct agent_services *services);
void health_free(struct health *health);
void health_ask(struct health *health, uint32_t serial);
void health_describe(const struct health *health, Wire__HostState *state);
