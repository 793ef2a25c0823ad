/* One node of `muster torchrun`: an agent that brings its own job. */
#pragma once

#include "compat/torchrun/settings.h"

/* Returns the exit status, having said why if it is not 0. */
int launcher_run(const struct words *words, const struct settings *settings);
