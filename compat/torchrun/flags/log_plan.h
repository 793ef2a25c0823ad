/* Where torchrun's flags send each rank's output. */
#pragma once

#include <stdbool.h>

#include "compat/torchrun/flags/args.h"

/* Sets of streams: 1 is stdout and 2 is stderr. */
struct routes {
    int redirected, teed;
    bool is_hidden; /* From the console. */
};

struct log_plan {
    const char *dir; /* "" for a temporary one, or NULL for no files at all. */
    const char *role, *prefix;
    int nproc;
    struct routes *routes; /* By local rank. */
    char **filters[2];     /* By is_stderr; NULL for no filtered copy. */
};

/* The result borrows from `args`. Clear it even after a failure. */
int log_plan_read(const struct torchrun_args *args, int nproc, struct log_plan *ret,
                  struct muster_error *err);
void log_plan_clear(struct log_plan *plan);
