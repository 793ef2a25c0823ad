/* The whole pool in a few numbers. */
#pragma once

#include <glib.h>
#include <stdint.h>

#include "coordinator/core/model/state.h"

struct totals {
    GTree *hosts, *jobs; /* Counts, by state. */
    int64_t slots, slots_used, gpus, faulty_gpus, gpu_memory_total, gpu_memory_free;
};

struct totals totals_count(const struct core *core);
void totals_clear(struct totals *totals);
GTree *counts_new(void);
void counts_add(GTree *counts, const char *name, size_t amount);
