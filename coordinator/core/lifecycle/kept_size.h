/* A job whose ranks say that their state cannot be redistributed runs at that one size. */
#pragma once

#include "coordinator/core/model/job.h"
#include "coordinator/core/model/report.h"
#include "coordinator/core/model/state.h"

void kept_size_take_report(struct core *core, struct job *job, const struct job_report *report);
