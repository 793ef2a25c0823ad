/* A job's --bind. A rank's CPUs are one of its variables, so that an interpreter that starts early
 * can follow them. The rank's own process pins itself, just before its exec. */
#pragma once

#include "common/error.h"
#include "proto/message.h"
#include "worker/machine/gpus.h"

/* `gpus` are the rank's own. It adds nothing if it fails, or if the job is not bound. */
int binding_add_variable(char ***variables, struct gpus *all, const Wire__Prepare *prepare,
                         char *const *gpus, int slot, struct muster_error *err);
