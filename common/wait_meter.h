/* How long something that is done one at a time, such as a write, has lately taken. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "common/duration.h"

/* Zero-initialised. */
struct wait_meter {
    bool is_waiting;
    int64_t began_ms;
    int64_t longest_ms, longest_ended_ms;
};

/* The wait that is under way, or a longer one that ended in the last minute. */
static inline int64_t wait_meter_read(const struct wait_meter *meter, int64_t now_ms) {
    return MAX(meter->is_waiting ? now_ms - meter->began_ms : 0,
               now_ms - meter->longest_ended_ms < MINUTE_MS ? meter->longest_ms : 0);
}

static inline void wait_meter_begin(struct wait_meter *meter, int64_t now_ms) {
    meter->is_waiting = true;
    meter->began_ms = now_ms;
}

static inline void wait_meter_end(struct wait_meter *meter, int64_t now_ms) {
    if (meter->is_waiting && now_ms - meter->began_ms == wait_meter_read(meter, now_ms)) {
        meter->longest_ms = now_ms - meter->began_ms;
        meter->longest_ended_ms = now_ms;
    }
    meter->is_waiting = false;
}
