#include "tests/sim/engine.h"

#include <stdio.h>

/* Not zero, which the cores take for "no time". */
#define EPOCH_MS (1000 * SECOND_MS)
#define SOON_MS (10 * SECOND_MS)
#define STEPS_MAX 300000

struct engine engine;

static struct alarm alarms; /* Closes the ring of those that are set, which is in order. */
static uint64_t dice;
static GArray *deferred;
static GPtrArray *allocations;
static GHashTable *tallies;

struct deferral {
    GDestroyNotify release;
    void *object;
};

void engine_begin(uint32_t seed, bool is_tracing) {
    g_free(engine.violation);
    engine = (struct engine){EPOCH_MS, is_tracing};
    alarms = (struct alarm){.due_ms = NEVER, .earlier = &alarms, .later = &alarms};
    dice = seed;
    deferred = g_array_new(FALSE, FALSE, sizeof(struct deferral));
    allocations = g_ptr_array_new_with_free_func(g_free);
}

void engine_end(void) {
    for (guint i = deferred->len; i-- > 0;) {
        const struct deferral *deferral = &g_array_index(deferred, struct deferral, i);
        deferral->release(deferral->object);
    }
    g_array_unref(deferred);
    g_ptr_array_unref(allocations);
}

void engine_defer(GDestroyNotify release, void *object) {
    struct deferral deferral = {release, object};
    g_array_append_val(deferred, deferral);
}

void *engine_alloc(size_t size) {
    void *memory = g_malloc0(size);
    g_ptr_array_add(allocations, memory);
    return memory;
}

void alarm_stop(struct alarm *alarm) {
    if (!alarm->is_set)
        return;
    alarm->is_set = alarm->is_held = false;
    alarm->earlier->later = alarm->later;
    alarm->later->earlier = alarm->earlier;
}

void alarm_at(struct alarm *alarm, int64_t due_ms) {
    alarm_stop(alarm);
    if (due_ms >= NEVER)
        return;
    alarm->due_ms = MAX(due_ms, engine.now_ms);
    alarm->is_set = true;
    /* There are a few dozen, so a walk from the likelier end beats any tree. */
    struct alarm *earlier = alarms.earlier;
    if (alarm->due_ms - engine.now_ms > SOON_MS) {
        while (earlier != &alarms && earlier->due_ms > alarm->due_ms)
            earlier = earlier->earlier;
    } else {
        for (earlier = &alarms; earlier->later->due_ms <= alarm->due_ms;)
            earlier = earlier->later;
    }
    alarm->earlier = earlier;
    alarm->later = earlier->later;
    earlier->later = alarm->later->earlier = alarm;
}

void alarm_after(struct alarm *alarm, int64_t delay_ms) {
    alarm_at(alarm, engine.now_ms + delay_ms);
}

void call_after(int64_t delay_ms, void (*fire)(void *), void *context) {
    struct alarm *alarm = engine_alloc(sizeof *alarm);
    *alarm = (struct alarm){fire, context};
    alarm_after(alarm, delay_ms);
}

bool actor_is_frozen(const struct actor *actor) {
    return engine.now_ms < actor->frozen_until_ms;
}

void actor_freeze(struct actor *actor, int64_t duration_ms) {
    actor->frozen_until_ms = MAX(actor->frozen_until_ms, engine.now_ms + duration_ms);
}

void actor_thaw(struct actor *actor) {
    actor->frozen_until_ms = 0;
    for (struct alarm *alarm = alarms.later, *next; alarm != &alarms; alarm = next) {
        next = alarm->later;
        if (alarm->is_held && alarm->actor == actor)
            alarm_after(alarm, 0);
    }
}

void engine_step(void) {
    struct alarm *alarm = alarms.later;
    alarm_stop(alarm);
    engine.now_ms = alarm->due_ms;
    engine.digest = engine.digest * 1000003 + dice + (uint64_t)alarm->due_ms;
    REQUIRE(++engine.steps < STEPS_MAX, "something spins: %d steps were not enough", STEPS_MAX);
    if (alarm->actor && actor_is_frozen(alarm->actor)) {
        alarm_at(alarm, alarm->actor->frozen_until_ms);
        alarm->is_held = true;
    } else {
        alarm->fire(alarm->context);
    }
}

/* SplitMix64: unlike GRand, it is seeded at no cost and draws without a division. */
int roll(int least, int most) {
    uint64_t bits = dice += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return least + (int)((bits >> 32) * (uint64_t)(most - least + 1) >> 32);
}

bool chance(int percent) {
    return roll(0, 99) < percent;
}

int64_t roll_duration(int64_t most_ms) {
    int halvings = roll(0, (int)g_bit_storage(most_ms) * 2 / 3);
    return roll(1, (int)MAX(most_ms >> halvings, 1));
}

void trace_line(const char *who, const char *format, ...) {
    va_list args;
    va_start(args, format);
    g_autofree char *text = g_strdup_vprintf(format, args);
    va_end(args);
    printf("%9.3f %-11s %s\n", (double)(engine.now_ms - EPOCH_MS) / SECOND_MS, who, text);
    fflush(stdout);
}

void violate(const char *format, ...) {
    if (engine.violation)
        return;
    va_list args;
    va_start(args, format);
    engine.violation = g_strdup_vprintf(format, args);
    va_end(args);
    TRACE("VIOLATION", "%s", engine.violation);
}

unsigned tally_of(const char *what) {
    tallies = tallies ?: g_hash_table_new(g_str_hash, g_str_equal);
    return GPOINTER_TO_UINT(g_hash_table_lookup(tallies, what));
}

void tally(const char *what) {
    unsigned count = tally_of(what) + 1;
    g_hash_table_insert(tallies, (char *)what, GUINT_TO_POINTER(count));
}

void tally_print(void) {
    g_autoptr(GList) names = g_list_sort(g_hash_table_get_keys(tallies), (GCompareFunc)strcmp);
    for (const GList *name = names; name; name = name->next)
        printf("%10u %s\n", tally_of(name->data), (const char *)name->data);
}
