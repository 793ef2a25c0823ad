/* What a coordinator that has just been elected tells users. */
#pragma once

#include "coordinator/api/pool.h"

/* Once the journal is restored. It also marks each log that its copy may have cut short. */
void takeover_announce(const struct pool *pool);
