/* When a job whose ranks keep failing is tried again. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

/* For how long the generation ran before the first sign of its end. */
int64_t retries_generation_age(const struct core *core, const struct job *job);
/* Whether that is about as long as for the last one that failed, as with a bad batch. */
bool retries_age_recurs(const struct core *core, const struct job *job);

/* Whether to leave the other hosts' ranks running after a failure that would blacklist a host, to
 * see if they fail in the same way. */
bool retries_await_peers(struct core *core, struct job *job);
/* Sets the back-off for `last_failure`, before it is counted. */
void retries_back_off(struct core *core, struct job *job);
/* Whether the next generation must wait. */
bool retries_must_wait(struct core *core, struct job *job);
