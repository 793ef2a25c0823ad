/* A job as it is submitted, and the part of it that the core decides by. */
#pragma once

#include "coordinator/core/core.h"
#include "proto/message.h"

int job_spec_check(const Wire__JobSpec *spec, struct muster_error *err);
/* The spec has passed job_spec_check. The policy borrows from it and from the arena. */
struct job_policy job_spec_policy(const Wire__JobSpec *spec, GPtrArray *arena);
GBytes *job_spec_pack(const Wire__JobSpec *spec);
