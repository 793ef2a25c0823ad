#include "coordinator/rounds.h"

#include "coordinator/core/core.h"
#include "os/clock.h"

/* A round walks all hosts and jobs, so a burst of inputs that each got one would cost their
 * product. After a costly round, the next therefore waits for a multiple of that cost. */
#define DEBOUNCE_PER_COST 16
#define LONGEST_DEBOUNCE_MS 250
/* With more answers to a start or a stop than this on their way, little can be decided yet. The
 * last of them ends the wait. */
#define MANY_REPORTS 256

struct rounds *rounds_new(struct event_base *base, struct core *core, event_callback_fn on_round,
                          event_callback_fn on_drain, void *context) {
    struct rounds *rounds = g_new(struct rounds, 1);
    *rounds = (struct rounds){core, evtimer_new(base, on_round, context),
                              evtimer_new(base, on_drain, context)};
    return rounds;
}

void rounds_free(struct rounds *rounds) {
    event_free(rounds->round);
    event_free(rounds->drain);
    g_free(rounds);
}

void rounds_hurry(struct rounds *rounds) {
    rounds->is_scheduled = true;
    event_active(rounds->round, EV_TIMEOUT, 0);
}

struct core *rounds_input(struct rounds *rounds) {
    int64_t now_ms = clock_now_ms();
    core_set_time(rounds->core, now_ms);
    if (now_ms >= rounds->debounced_until_ms)
        rounds_hurry(rounds);
    else if (!rounds->is_scheduled)
        timer_at(rounds->round, rounds->debounced_until_ms);
    rounds->is_scheduled = true;
    return rounds->core;
}

struct core *rounds_urgent_input(struct rounds *rounds) {
    event_active(rounds->drain, EV_TIMEOUT, 0);
    return rounds_input(rounds);
}

void rounds_expect_report(struct rounds *rounds, bool *is_due, bool is_expected) {
    bool was_due = *is_due;
    *is_due = is_expected;
    rounds->reports_due += is_expected - was_due;
    if (was_due && rounds->reports_due == 0) {
        rounds->debounced_until_ms = 0;
        rounds_hurry(rounds);
    }
}

void rounds_begin(struct rounds *rounds) {
    core_set_time(rounds->core, clock_now_ms());
    rounds->walked_jobs = rounds->core->jobs_are_stale;
    int64_t before_us = rounds->walked_jobs ? clock_cpu_us() : 0;
    int64_t wake_ms = core_advance(rounds->core);
    rounds->cost_us = rounds->walked_jobs ? clock_cpu_us() - before_us : 0;
    rounds->count++;
    /* Setting a timer would take back an activation, so this precedes whatever may make one. */
    evtimer_del(rounds->round);
    rounds->is_scheduled = false;
    timer_at(rounds->round, wake_ms);
}

/* The cheaper of two rounds sets the pace, so that a single large step of a reset delays nothing.
 * In a small pool the wait rounds down to none. */
void rounds_end(struct rounds *rounds) {
    if (!rounds->walked_jobs)
        return;
    int64_t wait_ms =
        rounds->reports_due > MANY_REPORTS
            ? LONGEST_DEBOUNCE_MS
            : MIN(rounds->cost_us, rounds->previous_cost_us) * DEBOUNCE_PER_COST / 1000;
    rounds->previous_cost_us = rounds->cost_us;
    rounds->debounced_until_ms = clock_now_ms() + MIN(wait_ms, LONGEST_DEBOUNCE_MS);
}
