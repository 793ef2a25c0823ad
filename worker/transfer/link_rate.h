/* Measures how fast this host receives from another, and serves the bytes for others to do so. */
#pragma once

#include "proto/muster.pb-c.h"
#include "worker/services.h"

struct link_rate;

struct link_rate *link_rate_new(struct agent_services *services);
/* After the agent's `bulk`. */
void link_rate_free(struct link_rate *rate);
/* For the step MEASURE. Findings follow. */
void link_rate_measure(struct link_rate *rate, const Wire__Examine *order);
