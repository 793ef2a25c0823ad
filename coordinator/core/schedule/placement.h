/* Forms a generation from the ready allocations: who has which ranks, and at what address. */
#pragma once

#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

/* Replaces the nodes by those of the next generation. */
void generation_form(struct core *core, struct job *job);
/* Sets each allocation's forecast, for a generation on all granted slots. Returns whether those
 * differ from the present one's. */
bool generation_forecast(struct job *job);
/* Hands the job's generation to the journal. The caller puts another in its place. */
void generation_retire(struct core *core, struct job *job);
