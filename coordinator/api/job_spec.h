/* A job as it is submitted, and the part of it that the core decides by. */
#pragma once

#include "coordinator/core/core.h"
#include "proto/message.h"

int job_spec_check(const Wire__JobSpec *spec, struct muster_error *err);
/* The spec has passed job_spec_check. */
struct job *job_spec_submit(struct core *core, uint64_t key, unsigned id,
                            const Wire__JobSpec *spec);
