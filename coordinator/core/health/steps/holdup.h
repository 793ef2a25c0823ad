/* Which rank the rest of a generation wait for, by the answers to the watchdog's query. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/state.h"

struct holdup {
    struct node *node; /* NULL if no rank has answered. */
    int local_rank;
    const char *sign; /* What sets it apart, as a clause; or NULL. */
    unsigned alike;   /* Ranks that nothing tells from it, and itself. */
    bool spans_hosts; /* Those do. */
};

/* The generation has been quiet for about `quiet_ms`. */
struct holdup holdup_find(const struct core *core, const struct generation *generation,
                          int64_t quiet_ms);
