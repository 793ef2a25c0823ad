/* Times and durations are int64_t milliseconds. */
#pragma once

#include <event2/event.h>
#include <stdint.h>
#include <time.h>

#include "common/duration.h"

int64_t clock_read_ms(clockid_t clock);
/* The processor time that this thread has used, in microseconds. */
int64_t clock_cpu_us(void);

/* Monotonic. It counts time spent suspended, because a lease must. */
static inline int64_t clock_now_ms(void) {
    return clock_read_ms(CLOCK_BOOTTIME);
}

/* The Unix time, in milliseconds, of a moment on the monotonic clock. */
static inline int64_t clock_to_wall_ms(int64_t moment_ms) {
    return clock_read_ms(CLOCK_REALTIME) + (moment_ms - clock_now_ms());
}

static inline void timer_after(struct event *timer, int64_t delay_ms) {
    if (delay_ms < 0)
        delay_ms = 0;
    struct timeval delay = {.tv_sec = delay_ms / 1000, .tv_usec = delay_ms % 1000 * 1000};
    evtimer_add(timer, &delay);
}

/* NEVER disarms the timer. */
static inline void timer_at(struct event *timer, int64_t moment_ms) {
    if (moment_ms >= NEVER)
        evtimer_del(timer);
    else
        timer_after(timer, moment_ms - clock_now_ms());
}
