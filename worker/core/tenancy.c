#include "worker/core/tenancy.h"

#include <signal.h>

#include "common/duration.h"
#include "common/each.h"
#include "common/text.h"

#define READY_MS MINUTE_MS
/* After a clean exit, what is left of the rank's process group (a `tee`, say) may finish. */
#define LINGER_MS SECOND_MS

void tenancy_init(struct tenancy *tenancy) {
    *tenancy = (struct tenancy){.generation = -1, .residents = g_ptr_array_new()};
}

static void enter_generation(struct tenancy *tenancy, int generation, int size) {
    for (int i = 0; i < tenancy->size; i++)
        g_free(tenancy->places[i].message);
    g_free(tenancy->places);
    tenancy->generation = generation;
    tenancy->size = size;
    tenancy->places = g_new0(struct place, size);
    tenancy->is_stopping = tenancy->wants_store = false;
    tenancy->kill_ms = NEVER;
}

void tenancy_clear(struct tenancy *tenancy) {
    enter_generation(tenancy, -1, 0);
    g_ptr_array_unref(tenancy->residents);
    g_free(tenancy->spawn_error);
}

void tenancy_prepare(struct tenancy *tenancy, uint32_t serial, int slots) {
    tenancy->prepare_serial = serial;
    tenancy->wanted = slots;
    tenancy->ready = MIN(tenancy->ready, slots);
    g_clear_pointer(&tenancy->spawn_error, g_free);
    tenancy->has_news = true;
}

static struct place *open_place(const struct tenancy *tenancy) {
    for (int i = 0; i < tenancy->size && !tenancy->is_stopping; i++)
        if (!tenancy->places[i].is_taken && tenancy->places[i].state == PLACE_STARTING)
            return &tenancy->places[i];
    return NULL;
}

static int count_placed(const struct tenancy *tenancy) {
    int count = 0;
    FOR_EACH (struct resident, resident, tenancy->residents)
        count += resident->local_rank >= 0 && resident->state != RESIDENT_GONE;
    return count;
}

bool tenancy_is_busy(const struct tenancy *tenancy) {
    return count_placed(tenancy) > 0 || open_place(tenancy);
}

bool tenancy_start(struct tenancy *tenancy, int generation, int size, bool serves_store) {
    if (generation <= tenancy->generation || tenancy_is_busy(tenancy) || tenancy->is_released)
        return false;
    enter_generation(tenancy, generation, size);
    tenancy->wants_store = serves_store;
    tenancy->has_store = false;
    return true;
}

bool tenancy_stop(struct tenancy *tenancy, int generation, int signo, int64_t kill_ms,
                  bool keeps_store) {
    if (generation < tenancy->generation ||
        (generation > tenancy->generation && tenancy_is_busy(tenancy)))
        return false;
    /* A stop can overtake a start that was lost with a link. It is answered all the same. */
    if (generation > tenancy->generation)
        enter_generation(tenancy, generation, 0);
    bool is_new = !tenancy->is_stopping || kill_ms < tenancy->kill_ms;
    if (!tenancy->is_stopping) {
        tenancy->notice_signal = signo;
        tenancy->has_news |= count_placed(tenancy) == 0;
    }
    tenancy->is_stopping = true;
    tenancy->kill_ms = MIN(tenancy->kill_ms, kill_ms);
    tenancy->wants_store &= keeps_store;
    return is_new;
}

void tenancy_release(struct tenancy *tenancy) {
    tenancy_stop(tenancy, tenancy->generation, SIGKILL, 0, false);
    tenancy->wanted = tenancy->ready = 0;
    tenancy->is_released = true;
}

static struct place *place_of(struct tenancy *tenancy, const struct resident *resident) {
    return resident->local_rank >= 0 ? &tenancy->places[resident->local_rank] : NULL;
}

void tenancy_spawn_failed(struct tenancy *tenancy, struct resident *resident, const char *message,
                          int exit_code) {
    if (!tenancy->spawn_error) {
        tenancy->spawn_error = g_strdup(message);
        tenancy->spawn_exit_code = exit_code;
    }
    tenancy->ready = 0;
    tenancy->has_news = true;
    for (struct place *place; (place = open_place(tenancy));)
        place->state = PLACE_NOT_SPAWNED;
    if (!resident) {
        tenancy->wants_store = tenancy->has_store = false;
        return;
    }
    resident->state = RESIDENT_EXITED;
    resident->deadline_ms = 0;
    if (place_of(tenancy, resident))
        place_of(tenancy, resident)->state = PLACE_NOT_SPAWNED;
}

void tenancy_held(struct tenancy *tenancy, struct resident *resident, int pid) {
    resident->pid = pid;
    if (resident->state != RESIDENT_SPAWNING)
        return;
    resident->state = RESIDENT_HELD;
    resident->deadline_ms = NEVER;
}

void tenancy_running(struct tenancy *tenancy, struct resident *resident) {
    struct place *place = place_of(tenancy, resident);
    if (!place || resident->state != RESIDENT_HELD)
        return;
    resident->state = RESIDENT_RUNNING;
    place->state = PLACE_RUNNING;
    place->pid = resident->pid;
    bool is_last = true;
    for (int i = 0; i < tenancy->size; i++)
        is_last &= tenancy->places[i].state != PLACE_STARTING;
    tenancy->has_news |= is_last;
}

void tenancy_exited(struct tenancy *tenancy, struct resident *resident, int64_t now_ms,
                    const struct exit_news *news) {
    if (resident->state == RESIDENT_SPAWNING && !resident->is_killed && !resident->is_told)
        tenancy_spawn_failed(tenancy, resident, "a rank was killed while it was being started", 0);
    if (resident->state >= RESIDENT_EXITED)
        return;
    resident->state = RESIDENT_EXITED;
    bool is_clean = !news->exit_code && !news->signo;
    /* After a notice the wrapper may go first, while the program behind it is still saving. */
    resident->deadline_ms = resident->heard_notice ? NEVER : now_ms + (is_clean ? LINGER_MS : 0);
    struct place *place = place_of(tenancy, resident);
    if (!place)
        return;
    place->state = PLACE_EXITED;
    place->pid = resident->pid;
    place->exit_code = news->exit_code;
    place->signo = news->signo;
    place->after_notice = resident->heard_notice || resident->is_killed || tenancy->expects_signals;
    place->by_our_signal = (resident->is_killed && news->signo == SIGKILL) ||
                           (resident->heard_notice && news->signo == tenancy->notice_signal);
    place->had_raised = news->had_raised;
    place->out_of_memory = news->out_of_memory && !place->by_our_signal;
    bool is_evidence = !place->after_notice || news->had_raised || !place->by_our_signal;
    if (!is_clean && is_evidence)
        text_replace(&place->message, news->message);
    /* While stopping, one report at the end says it all. */
    tenancy->has_news |= !tenancy->is_stopping;
}

void tenancy_gone(struct tenancy *tenancy, struct resident *resident) {
    resident->state = RESIDENT_GONE;
    tenancy->has_news |= resident->local_rank >= 0 && !tenancy_is_busy(tenancy);
}

static bool is_available(const struct resident *resident) {
    return resident->local_rank < 0 && resident->state <= RESIDENT_HELD && !resident->is_killed;
}

static int64_t kill_time(const struct tenancy *tenancy, const struct resident *resident) {
    if (resident->is_killed)
        return NEVER;
    return MIN(resident->deadline_ms, resident->local_rank >= 0 ? tenancy->kill_ms : NEVER);
}

static struct effect kill_resident(struct resident *resident) {
    resident->is_killed = true;
    return (struct effect){EFFECT_KILL, resident, 0};
}

static struct effect next_ending(struct tenancy *tenancy, int64_t now_ms) {
    FOR_EACH (struct resident, resident, tenancy->residents) {
        if (resident->state == RESIDENT_GONE) {
            g_ptr_array_remove(tenancy->residents, resident);
            return (struct effect){EFFECT_FORGET, resident, 0};
        }
        if (now_ms >= kill_time(tenancy, resident)) {
            if (resident->state == RESIDENT_SPAWNING && now_ms >= resident->deadline_ms)
                tenancy_spawn_failed(tenancy, resident,
                                     "the program or its folder did not answer for a minute", 0);
            return kill_resident(resident);
        }
        if (tenancy->is_stopping && resident->local_rank >= 0 && !resident->is_told &&
            !resident->is_killed && resident->state < RESIDENT_EXITED) {
            resident->is_told = true;
            return (struct effect){EFFECT_NOTICE, resident, 0};
        }
    }
    return (struct effect){0};
}

static struct effect spawn_resident(struct tenancy *tenancy, int64_t now_ms) {
    struct resident *resident = g_new0(struct resident, 1);
    resident->local_rank = -1;
    resident->deadline_ms = now_ms + READY_MS;
    g_ptr_array_add(tenancy->residents, resident);
    return (struct effect){EFFECT_SPAWN, resident, 0};
}

static struct effect next_placement(struct tenancy *tenancy, int64_t now_ms) {
    struct place *place = open_place(tenancy);
    if (!place)
        return (struct effect){0};
    FOR_EACH (struct resident, resident, tenancy->residents) {
        if (is_available(resident)) {
            place->is_taken = true;
            resident->local_rank = (int)(place - tenancy->places);
            return (struct effect){EFFECT_PLACE, resident, 0};
        }
    }
    return spawn_resident(tenancy, now_ms);
}

/* Slots that have not been shown to work get a held process, which proves the program and its
 * folder. Once that is done, later generations spawn theirs when they start. */
static struct effect next_preparation(struct tenancy *tenancy, int64_t now_ms) {
    int needed = tenancy->spawn_error ? 0 : MAX(tenancy->wanted - count_placed(tenancy), 0);
    int available = 0, held = 0;
    FOR_EACH (struct resident, resident, tenancy->residents) {
        if (!is_available(resident))
            continue;
        if (++available > needed)
            return kill_resident(resident);
        held += resident->state == RESIDENT_HELD;
    }
    if (tenancy->ready == tenancy->wanted || tenancy->spawn_error)
        return (struct effect){0};
    if (available < needed)
        return spawn_resident(tenancy, now_ms);
    if (held == needed) {
        tenancy->ready = tenancy->wanted;
        tenancy->has_news = true;
    }
    return (struct effect){0};
}

struct effect tenancy_next(struct tenancy *tenancy, int64_t now_ms) {
    struct effect effect = next_ending(tenancy, now_ms);
    if (effect.kind)
        return effect;
    if (tenancy->has_store != tenancy->wants_store) {
        tenancy->has_store = tenancy->wants_store;
        tenancy->has_news |= tenancy->has_store;
        return (struct effect){.kind = tenancy->has_store ? EFFECT_OPEN_STORE : EFFECT_CLOSE_STORE};
    }
    /* Other hosts wait for the report, so it goes before the slow work of spawning. */
    if (!tenancy->has_news && !(effect = next_placement(tenancy, now_ms)).kind)
        effect = next_preparation(tenancy, now_ms);
    if (effect.kind)
        return effect;
    if (tenancy->has_news) {
        tenancy->has_news = false;
        return (struct effect){.kind = EFFECT_REPORT};
    }
    effect.wake_ms = NEVER;
    FOR_EACH (struct resident, resident, tenancy->residents)
        effect.wake_ms = MIN(effect.wake_ms, kill_time(tenancy, resident));
    return effect;
}
