/* Shrinks --preemptible jobs toward their minimum, if that lets a queued job start. */
#pragma once

#include <glib.h>

#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

void preempt_for(struct core *core, const struct job *queued, const GPtrArray *hosts);
