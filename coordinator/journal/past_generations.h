/* Generations that have been replaced. Only the status shows them, so they are read on demand. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "coordinator/core/model/generation.h"
#include "coordinator/journal/sql.h"

#define GENERATIONS_KEPT 1000

/* One that is not on the disk yet. It no longer changes, so any thread may read it. */
struct past_generation {
    unsigned job_id;
    struct generation *generation;
    int64_t epoch_ms; /* Makes Unix times of its moments. */
};

/* One whose ranks were not asked for, or are no longer kept, may have no nodes. */
typedef void past_generation_visitor(const struct generation *past, int64_t epoch_ms,
                                     void *context);

void past_generation_free(void *self);
/* Also drops what it makes too old. */
bool past_generation_write(struct sql *sql, const struct past_generation *past);
/* The oldest first. `unsaved` holds that job's past_generations which may not be in the table. */
void past_generations_visit(struct sql *sql, unsigned job_id, const GPtrArray *unsaved,
                            bool with_ranks, past_generation_visitor *visit, void *context);
