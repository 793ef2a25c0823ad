/* Where a job's time goes: into steps that are kept, or to one of the causes of loss.
 *
 * A generation is start-up, steps, a rest after its last step, and then a reset. Its share is
 * worked out anew from the latest reports, and added to the job's totals when the next one starts.
 */
#pragma once

#include "coordinator/core/model/job.h"
#include "coordinator/core/model/pace.h"

/* As users' scripts see it. */
const char *loss_name(enum loss loss);
/* For a job whose `goodput.has_steps`. */
struct time_split goodput_split(const struct job *job, int64_t now_ms);
/* NaN unless it has steps. */
double goodput_share(const struct job *job, int64_t now_ms);

void goodput_take_pace(struct core *core, struct job *job, const struct pace *before,
                       const struct pace *pace);
/* Its generation has stopped, and a reset follows. */
void goodput_note_reset(struct job *job, const struct failure *failure);
/* Its next generation starts at that time. */
void goodput_close_generation(struct job *job, int64_t at_ms);
/* The same for an adoption. What the journal has missed counts nowhere. */
void goodput_skip_generations(struct job *job);
