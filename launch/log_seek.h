/* Finds where in a job's log `--tail` and `--since` begin. */
#pragma once

#include "launch/watch.h"

/* Sets the watch to start at the last `count` lines that its console would show, or at the first of
 * them if `count` is negative. */
int log_seek(struct watch *watch, int count, struct muster_error *err);
