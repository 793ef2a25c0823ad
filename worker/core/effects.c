/* What a tenancy calls for next: endings first, then the store, places, and getting ready. */
#include "worker/core/internal.h"

/* A hung process gets this long to print its stack. */
#define AUTOPSY_MS SECOND_MS

static struct effect effect_on(struct resident *resident, enum effect_kind kind) {
    return (struct effect){kind, resident, 0};
}

/* No watchdog looks at a process that has no place. */
static int64_t join_deadline(const struct resident *resident) {
    return resident->has_begun && resident->membership == MEMBERSHIP_NONE &&
                   resident_is_available(resident)
               ? resident->join_by_ms
               : NEVER;
}

/* The default doubles, so that a program that is merely slow to start gets there in the end. */
static int64_t time_to_join(const struct tenancy *tenancy) {
    return tenancy->startup_timeout_ms ?: JOIN_MS << MIN(tenancy->overdue_newcomers, 6);
}

/* A process that has a place is the coordinator's to give up on. */
static int64_t stuck_time(const struct resident *resident) {
    return resident->is_killed && resident->local_rank < 0 && resident->has_begun
               ? resident->killed_ms + STUCK_MS
               : NEVER;
}

static bool has_stuck_resident(const struct tenancy *tenancy, int64_t now_ms) {
    FOR_EACH (struct resident, resident, tenancy->residents)
        if (now_ms >= stuck_time(resident))
            return true;
    return false;
}

static int64_t kill_time(const struct tenancy *tenancy, const struct resident *resident) {
    if (resident->is_killed)
        return NEVER;
    if (resident->is_discarded)
        return 0;
    if (resident->local_rank < 0 || resident->is_hung)
        return MIN(resident->deadline_ms, join_deadline(resident));
    if (!resident_stays(tenancy, resident) || resident->state == RESIDENT_EXITED)
        return MIN(resident->deadline_ms, tenancy->kill_ms);
    return resident->membership == MEMBERSHIP_LEAVING
               ? resident->deadline_ms
               : MIN(resident->deadline_ms, tenancy->rejoin_by_ms);
}

static struct effect kill_resident(struct resident *resident, int64_t now_ms) {
    resident->is_killed = true;
    resident->killed_ms = now_ms;
    return effect_on(resident, EFFECT_KILL);
}

static struct effect stop_resident(struct tenancy *tenancy, struct resident *resident,
                                   int64_t now_ms) {
    if (resident->is_hung && !resident->is_autopsied) {
        resident->is_autopsied = resident->is_told = true;
        resident->deadline_ms = now_ms + AUTOPSY_MS;
        return effect_on(resident, EFFECT_AUTOPSY);
    }
    if (resident->is_told)
        return (struct effect){0};
    if (resident->is_stopped || !resident_stays(tenancy, resident)) {
        resident->is_told = true;
        return effect_on(resident, EFFECT_NOTICE);
    }
    if (resident->membership < MEMBERSHIP_ADMITTED) {
        resident_step_aside(tenancy, resident);
    } else if (resident->membership == MEMBERSHIP_ADMITTED && !resident->is_aborted) {
        resident->is_aborted = true;
        return effect_on(resident, EFFECT_ABORT);
    }
    return (struct effect){0};
}

static struct effect next_ending(struct tenancy *tenancy, int64_t now_ms) {
    FOR_EACH (struct resident, resident, tenancy->residents) {
        if (resident->state == RESIDENT_GONE) {
            g_ptr_array_remove(tenancy->residents, resident);
            return effect_on(resident, EFFECT_FORGET);
        }
        if (now_ms >= kill_time(tenancy, resident)) {
            if (resident->state == RESIDENT_SPAWNING && now_ms >= resident->deadline_ms)
                tenancy_spawn_failed(tenancy, resident,
                                     "the program or its folder did not answer for a minute", 0);
            resident->is_overdue = now_ms >= join_deadline(resident);
            tenancy->overdue_newcomers += resident->is_overdue;
            if (resident->is_overdue)
                lose_newcomer(tenancy, now_ms);
            return kill_resident(resident, now_ms);
        }
        bool is_stopping = resident->local_rank < 0 ? resident->is_stopped : tenancy->is_stopping;
        if (!is_stopping || resident->is_killed || resident->state >= RESIDENT_EXITED)
            continue;
        struct effect effect = stop_resident(tenancy, resident, now_ms);
        if (effect.kind)
            return effect;
    }
    return (struct effect){0};
}

static struct effect next_admission(struct tenancy *tenancy) {
    FOR_EACH (struct resident, resident, tenancy->residents) {
        if (resident->local_rank < 0 || resident->state != RESIDENT_RUNNING || tenancy->is_stopping)
            continue;
        if (resident->membership == MEMBERSHIP_WAITING) {
            resident->membership = MEMBERSHIP_ADMITTED;
            resident->former_rank = resident->local_rank;
            return effect_on(resident, EFFECT_ADMIT);
        }
        if (resident->membership == MEMBERSHIP_ADMITTED && tenancy->is_invited &&
            !resident->is_invited) {
            resident->is_invited = true;
            return effect_on(resident, EFFECT_INVITE);
        }
    }
    return (struct effect){0};
}

static struct effect spawn_resident(struct tenancy *tenancy, int64_t now_ms) {
    struct resident *resident = g_new0(struct resident, 1);
    resident->local_rank = resident->former_rank = resident->home_rank = -1;
    resident->deadline_ms = now_ms + READY_MS;
    g_ptr_array_add(tenancy->residents, resident);
    return effect_on(resident, EFFECT_SPAWN);
}

static int count_begun(const struct tenancy *tenancy) {
    int count = 0;
    FOR_EACH (struct resident, resident, tenancy->residents)
        count += resident->has_begun;
    return count;
}

/* Fails while processes that are on their way out still hold the slots or the GPUs. */
static bool begin_resident(struct tenancy *tenancy, struct resident *resident, int64_t now_ms) {
    char **gpus = tenancy_gpus(tenancy);
    int slots = draws_on_grant(tenancy) ? tenancy->wanted : tenancy->size;
    guint each = slots > 0 ? g_strv_length(gpus) / slots : 0;
    g_autoptr(GStrvBuilder) own = g_strv_builder_new();
    guint count = 0;
    for (; *gpus && count < each; gpus++) {
        if (!g_hash_table_contains(tenancy->taken_gpus, *gpus)) {
            g_strv_builder_add(own, *gpus);
            count++;
        }
    }
    if (count < each || count_begun(tenancy) >= slots)
        return false;
    resident->has_begun = true;
    resident->join_by_ms = now_ms + time_to_join(tenancy);
    resident->gpus = g_strv_builder_end(own);
    for (char **gpu = resident->gpus; *gpu; gpu++)
        g_hash_table_add(tenancy->taken_gpus, *gpu);
    return true;
}

static struct resident *unbegun_resident(const struct tenancy *tenancy) {
    FOR_EACH (struct resident, resident, tenancy->residents)
        if (resident_is_available(resident) && !resident->has_begun)
            return resident;
    return NULL;
}

static struct effect next_placement(struct tenancy *tenancy, int64_t now_ms) {
    struct place *place = open_place(tenancy);
    if (!place)
        return (struct effect){0};
    struct resident *resident = unbegun_resident(tenancy);
    if (!resident)
        return spawn_resident(tenancy, now_ms);
    if (begin_resident(tenancy, resident, now_ms)) {
        take_place(tenancy, resident, place);
        return effect_on(resident, EFFECT_BEGIN);
    }
    if (now_ms >= tenancy->placed_by_ms)
        tenancy_spawn_failed(tenancy, NULL, "a process that was killed is still in its slot", 0);
    return (struct effect){0};
}

bool resident_has_granted_gpus(const struct tenancy *tenancy, const struct resident *resident) {
    for (char **gpu = resident->gpus; gpu && *gpu; gpu++)
        if (!g_strv_contains((const char *const *)tenancy->granted_gpus, *gpu))
            return false;
    return true;
}

static struct effect turn_away(struct tenancy *tenancy, struct resident *resident, int64_t now_ms) {
    tenancy->has_news |= tenancy->keeps_home_ranks && resident->has_begun;
    if (resident->membership != MEMBERSHIP_WAITING || tenancy->is_released)
        return kill_resident(resident, now_ms);
    resident->membership = MEMBERSHIP_ENDED;
    resident->deadline_ms = now_ms + FAREWELL_MS;
    return effect_on(resident, EFFECT_DISMISS);
}

/* By how much would be lost with it. */
static int worth(const struct resident *resident) {
    return resident->has_begun + (resident->membership == MEMBERSHIP_WAITING) +
           (resident->former_rank >= 0);
}

/* The lowest home ranks stay, so that fewer ranks are renumbered. */
static bool is_worth_no_more(const struct resident *one, const struct resident *other) {
    return worth(one) == worth(other) ? one->home_rank >= other->home_rank
                                      : worth(one) < worth(other);
}

/* Ranks that stay in place need no successors. */
static int forks_wanted(const struct tenancy *tenancy) {
    return tenancy->is_in_place || tenancy->is_released || tenancy->spawn_error
               ? 0
               : tenancy->forks_ahead;
}

/* Slots that have not been shown to work get a held process, which proves the program and its
 * folder. Once that is done, later generations spawn theirs when they start, unless
 * a fork server has them ready before. */
static struct effect next_preparation(struct tenancy *tenancy, int64_t now_ms) {
    int needed = MAX(tenancy->wanted - count_placed(tenancy), 0);
    int available = 0, proven = 0;
    struct resident *least = NULL;
    FOR_EACH (struct resident, resident, tenancy->residents) {
        if (!resident_is_available(resident))
            continue;
        if (!resident_has_granted_gpus(tenancy, resident))
            return turn_away(tenancy, resident, now_ms);
        available++;
        proven += resident->state >= RESIDENT_HELD;
        if (!least || is_worth_no_more(resident, least))
            least = resident;
    }
    /* Ranks that are yet to leave their places may be the ones that have to go. */
    bool is_emptying = (tenancy->is_stopping || tenancy->is_invited) && count_placed(tenancy) > 0;
    if (open_place(tenancy))
        return (struct effect){0};
    bool is_in_doubt = tenancy->spawn_error && least && !least->has_begun;
    int kept = is_in_doubt ? 0 : MAX(needed, forks_wanted(tenancy));
    if (least && available > kept && !(is_emptying && least->former_rank >= 0))
        return turn_away(tenancy, least, now_ms);
    if (tenancy->spawn_error)
        return (struct effect){0};
    bool warms = tenancy->warms && now_ms >= tenancy->warm_after_ms;
    if (available < needed && !tenancy->is_preloading &&
        (warms || tenancy->ready < tenancy->wanted))
        return spawn_resident(tenancy, now_ms);
    if (proven >= needed && tenancy->ready < tenancy->wanted) {
        tenancy->ready = tenancy->wanted;
        tenancy->has_news = true;
    }
    struct resident *newcomer = warms ? unbegun_resident(tenancy) : NULL;
    if (newcomer && begin_resident(tenancy, newcomer, now_ms)) {
        newcomer->home_rank = free_home_rank(tenancy, -1);
        tenancy->has_news |= tenancy->keeps_home_ranks;
        return effect_on(newcomer, EFFECT_BEGIN);
    }
    if (!tenancy->has_news && available < forks_wanted(tenancy) && now_ms >= tenancy->fork_after_ms)
        return spawn_resident(tenancy, now_ms);
    return (struct effect){0};
}

static int64_t wake_time(const struct tenancy *tenancy, int64_t now_ms) {
    int64_t wake_ms =
        tenancy->warms && tenancy->warm_after_ms > now_ms ? tenancy->warm_after_ms : NEVER;
    if (forks_wanted(tenancy) > 0 && tenancy->fork_after_ms > now_ms)
        wake_ms = MIN(wake_ms, tenancy->fork_after_ms);
    if (open_place(tenancy))
        wake_ms = MIN(wake_ms, tenancy->placed_by_ms);
    if (tenancy_awaits_rejoin(tenancy))
        wake_ms = MIN(wake_ms, tenancy->reassure_ms);
    FOR_EACH (struct resident, resident, tenancy->residents) {
        wake_ms = MIN(wake_ms, kill_time(tenancy, resident));
        if (!tenancy->is_stuck)
            wake_ms = MIN(wake_ms, stuck_time(resident));
    }
    return wake_ms;
}

struct effect tenancy_next(struct tenancy *tenancy, int64_t now_ms) {
    struct effect effect = next_ending(tenancy, now_ms);
    if (effect.kind)
        return effect;
    if (tenancy->is_stuck != has_stuck_resident(tenancy, now_ms)) {
        tenancy->is_stuck = !tenancy->is_stuck;
        return (struct effect){.kind = EFFECT_REPORT_HOST};
    }
    if (tenancy->has_store != tenancy->wants_store) {
        tenancy->has_store = tenancy->wants_store;
        tenancy->has_news |= tenancy->has_store;
        return (struct effect){.kind = tenancy->has_store ? EFFECT_OPEN_STORE : EFFECT_CLOSE_STORE};
    }
    if (tenancy_awaits_rejoin(tenancy) && now_ms >= tenancy->reassure_ms) {
        tenancy->reassure_ms = now_ms + REASSURE_MS;
        tenancy->has_news = true;
    }
    /* Other hosts wait for the report, so it goes before the slow work of spawning. */
    if (!tenancy->has_news && !(effect = next_admission(tenancy)).kind &&
        !(effect = next_placement(tenancy, now_ms)).kind)
        effect = next_preparation(tenancy, now_ms);
    if (effect.kind)
        return effect;
    if (tenancy->has_news) {
        tenancy->has_news = false;
        return (struct effect){.kind = EFFECT_REPORT};
    }
    return (struct effect){.wake_ms = wake_time(tenancy, now_ms)};
}
