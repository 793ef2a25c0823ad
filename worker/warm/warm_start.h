/* Joins a tenant to its fork server. For a job without --preload these do nothing. */
#pragma once

#include "worker/internal.h"

/* After each Prepare. */
void warm_start_prepare(struct tenant *tenant);
/* How to start a rank now: by a fork if that can be had, and otherwise cold. */
struct subprocess_spec warm_start_claim(struct tenant *tenant);
/* True once nothing of the server is left. */
bool warm_start_end(struct tenant *tenant);
