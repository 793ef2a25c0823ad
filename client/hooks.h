/* The reset sequence. The agent times it, since a process cannot stop its own stuck thread. */
#pragma once

#include "client/include/muster.h"

/* Starts the thread that runs hooks, if it is not running. Call it with the lock held. */
int hooks_start(struct muster *muster);
void hooks_free(struct muster *muster);
