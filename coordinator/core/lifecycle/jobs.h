/* A job from submission to its end, and what operators ask of it on the way. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

/* The policy has passed job_policy_check, and is copied. */
struct job *core_submit(struct core *core, uint64_t key, unsigned id,
                        const struct job_policy *policy);
/* Takes back a submission, before core_advance has seen it. */
void core_withdraw(struct core *core, struct job *job);
void core_cancel(struct core *core, struct job *job, bool at_once);
/* 0 keeps a bound as it is. */
int core_scale(struct core *core, struct job *job, int min, int max, struct muster_error *err);
int core_signal(struct core *core, struct job *job, int signo, struct muster_error *err);

void job_advance(struct core *core, struct job *job);
