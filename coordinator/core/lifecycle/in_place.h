/* What is different about a job whose ranks use muster_join: survivors go on without waiting for
 * new processes, and planned resets are invitations. */
#pragma once

#include <stdbool.h>

#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

void in_place_choose_start(struct job *job);
/* Asks the ranks to leave of their own accord. Returns whether their time for that is up. */
bool in_place_invite(struct core *core, struct job *job, const char *reason, bool can_wait);
/* For a job that ends between generations. Returns whether they are gone, or out of time. */
bool in_place_stop_survivors(struct core *core, struct job *job);
