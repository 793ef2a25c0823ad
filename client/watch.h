/* The rank's side of the hang watchdog. */
#pragma once

#include "client/include/muster.h"

/* Has the agent's probe answered. Call it with the lock held. */
void watch_probe(struct muster *muster, uint32_t serial);
