/* Each rank's step time and wait over the whole job, by step, in a table of bounded size. */
#pragma once

#include "coordinator/core/model/job.h"
#include "coordinator/core/model/pace.h"

#define HISTORY_COLUMNS 128
#define HISTORY_ROWS 64

struct history_cell {
    float steps, seconds, wait_seconds; /* Sums. */
};

/* One block of memory. Column i has the `width` steps that end with origin + (i + 1) * width. */
struct step_history {
    int64_t origin, width;
    int columns; /* In use. */
    int ranks, ranks_per_row, rows;
    struct history_cell cells[][HISTORY_COLUMNS];
};

void step_history_add(struct job *job, int rank, const struct rank_pace_report *report);
