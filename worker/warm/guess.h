/* What a job's next generation is likely to be on this host, for imports that depend on it. */
#pragma once

#include "worker/job_runner.h"

/* From the latest Prepare or Start. */
struct likely_place {
    int first_rank, world_size;
};

int guess_slots(const struct job_runner *runner);
/* The variables that a rank would get as it begins in that slot. Release them with g_strfreev. */
char **guess_variables(const struct job_runner *runner, struct likely_place place, int slot);
