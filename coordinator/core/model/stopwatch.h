/* Adds up time on the core's clock. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/duration.h"

/* Counts only while it runs. */
struct stopwatch {
    int64_t elapsed_ms, since_ms;
    bool is_running;
};

static inline void stopwatch_run(struct stopwatch *watch, bool is_running, int64_t now_ms) {
    if (watch->is_running)
        watch->elapsed_ms += now_ms - watch->since_ms;
    watch->since_ms = now_ms;
    watch->is_running = is_running;
}

static inline int64_t stopwatch_read(const struct stopwatch *watch, int64_t now_ms) {
    return watch->elapsed_ms + (watch->is_running ? now_ms - watch->since_ms : 0);
}

/* When it will show `elapsed_ms`, or NEVER while it stands. */
static inline int64_t stopwatch_reaches(const struct stopwatch *watch, int64_t elapsed_ms) {
    return watch->is_running ? watch->since_ms + elapsed_ms - watch->elapsed_ms : NEVER;
}
