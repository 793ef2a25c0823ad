/* One node of `muster torchrun`: an agent that brings its own job. */
#pragma once

#include "compat/torchrun/flags/settings.h"

/* Returns the exit status, having said why if it is not 0. */
int torchrun_launch(const struct torchrun_args *args, const struct settings *settings);
