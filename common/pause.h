/* Tells a pause between steps, as for an evaluation or a stall, from a slow step. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define PAUSE_MIN_US 500000
#define PAUSE_MIN_STEPS 4

/* `excess_us` is the time beyond what the steps usually take. */
static inline bool is_pause(int64_t excess_us, int64_t usual_step_us) {
    return excess_us > PAUSE_MIN_US && excess_us > PAUSE_MIN_STEPS * usual_step_us;
}
