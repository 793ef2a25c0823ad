/* When the core decides. One round follows each burst of inputs, and in a large pool rounds are
 * debounced, so that bursts grow. All that changes the core gets it from here. */
#pragma once

#include <event2/event.h>
#include <stdbool.h>
#include <stdint.h>

#include "coordinator/core/model/state.h"

struct rounds {
    struct core *core;
    struct event *round, *drain;
    uint64_t count; /* So far. */
    bool is_scheduled;
    bool walked_jobs; /* The latest did, */
    int64_t cost_us;  /* at this cost in processor time. */
    int64_t previous_cost_us, debounced_until_ms;
    unsigned reports_due; /* Agents that have yet to answer a start or a stop. */
};

/* Both callbacks are to carry out the core's actions. `on_round` does that between rounds_begin
 * and rounds_end. */
struct rounds *rounds_new(struct event_base *base, struct core *core, event_callback_fn on_round,
                          event_callback_fn on_drain, void *context);
void rounds_free(struct rounds *rounds);

/* The core, for an input that happens now. A round follows soon. */
struct core *rounds_input(struct rounds *rounds);
/* The same, and what it queues for the input is carried out without waiting for that round. */
struct core *rounds_urgent_input(struct rounds *rounds);
/* Has the next round in this turn of the loop, debounced or not. */
void rounds_hurry(struct rounds *rounds);
/* Keeps count of reports_due. `is_due` is one agent's part in that. */
void rounds_expect_report(struct rounds *rounds, bool *is_due, bool is_expected);

void rounds_begin(struct rounds *rounds);
void rounds_end(struct rounds *rounds);
