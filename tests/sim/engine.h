/* Time, chance and the trace of one schedule. All that happens in it is an alarm that fires. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/duration.h"
#include "common/each.h"

/* Something that can be frozen. Its alarms then wait, and keep their order. */
struct actor {
    int64_t frozen_until_ms;
};

struct alarm {
    void (*fire)(void *context);
    void *context;
    const struct actor *actor; /* Or NULL. */
    int64_t due_ms;
    bool is_set, is_held; /* The latter is overdue, and waits for its actor. */
    struct alarm *earlier, *later;
};

struct engine {
    int64_t now_ms;
    bool is_tracing;
    char *violation;
    uint64_t steps, digest;
};

extern struct engine engine;

void engine_begin(uint32_t seed, bool is_tracing);
/* Fires the next alarm. */
void engine_step(void);
void engine_end(void);
/* Zeroed memory that lasts until engine_end, so that a late alarm never finds its owner freed. */
void *engine_alloc(size_t size);
void engine_defer(GDestroyNotify release, void *object);

void alarm_at(struct alarm *alarm, int64_t due_ms);
void alarm_after(struct alarm *alarm, int64_t delay_ms);
void alarm_stop(struct alarm *alarm);
void call_after(int64_t delay_ms, void (*fire)(void *), void *context);
bool actor_is_frozen(const struct actor *actor);
void actor_freeze(struct actor *actor, int64_t duration_ms);
void actor_thaw(struct actor *actor);

/* Both bounds are included. */
int roll(int least, int most);
bool chance(int percent);
/* From 1 to `most_ms`, with every order of magnitude about as likely. */
int64_t roll_duration(int64_t most_ms);

void trace_line(const char *who, const char *format, ...) MUSTER_PRINTF(2);
#define TRACE(...) (engine.is_tracing ? trace_line(__VA_ARGS__) : (void)0)

/* Ends the schedule. The first violation stands. */
void violate(const char *format, ...) MUSTER_PRINTF(1);
#define REQUIRE(condition, ...) ((condition) ? (void)0 : violate(__VA_ARGS__))

/* Counts, over all schedules, how often something has happened. `what` is a constant. */
void tally(const char *what);
unsigned tally_of(const char *what);
void tally_print(void);

static inline bool is_before(int64_t moment_ms) {
    return engine.now_ms < moment_ms;
}

static inline GPtrArray *list_new(void) {
    GPtrArray *list = g_ptr_array_new();
    engine_defer((GDestroyNotify)g_ptr_array_unref, list);
    return list;
}
