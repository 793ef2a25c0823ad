/* A pool of this machine alone, for `muster run`: a coordinator and an agent in one child process,
 * so that a console that is slow to read holds up neither. */
#pragma once

#include <sys/types.h>

#include "common/address.h"

struct embedded {
    pid_t pid;
    char *token, *dir;
    struct endpoint coordinator;
    int cpus, gpus;
};

/* Forks, so call it before the process has threads. `slots` and `gpus` are the agent's flags. */
int embedded_start(struct embedded *pool, int slots, const char *gpus, struct muster_error *err);
/* Kills whatever still runs, and removes the pool's files. */
void embedded_stop(struct embedded *pool);
