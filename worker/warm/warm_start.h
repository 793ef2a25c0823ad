/* Joins a job to its fork server. For a job without --preload these do nothing. */
#pragma once

#include "worker/exec/supervisor.h"
#include "worker/job_runner.h"

/* After each Prepare. */
void warm_start_prepare(struct job_runner *runner);
/* How to start a rank now: by a fork if that can be had, and otherwise cold. */
struct subprocess_spec warm_start_claim(struct job_runner *runner);
/* For good. The core hears when nothing of the server is left. */
void warm_start_stop(struct job_runner *runner);
