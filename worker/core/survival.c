/* Processes that outlive a generation, by leaving it through libmuster and joining the next. */
#include "common/text.h"
#include "worker/core/internal.h"

bool resident_stays(const struct tenancy *tenancy, const struct resident *resident) {
    return tenancy->keeps_ranks && tenancy->is_in_place && !resident->is_hung &&
           (resident->membership != MEMBERSHIP_ENDED || resident->is_aborted);
}

static bool is_warm(const struct resident *resident) {
    /* The coordinator waits for one that is stopped, and so for the program behind a wrapper. */
    if (resident->is_stopped)
        return resident->state != RESIDENT_GONE && !resident->is_killed;
    return resident->state == RESIDENT_RUNNING && !resident->is_killed && !resident->is_hung &&
           resident->membership != MEMBERSHIP_NONE && resident->membership != MEMBERSHIP_ENDED;
}

int tenancy_warm(const struct tenancy *tenancy) {
    int count = 0;
    FOR_EACH (struct resident, resident, tenancy->residents)
        count += is_warm(resident) && resident_has_granted_gpus(tenancy, resident);
    return count;
}

bool tenancy_awaits_rejoin(const struct tenancy *tenancy) {
    FOR_EACH (struct resident, resident, tenancy->residents)
        if (resident->local_rank >= 0 && resident->state == RESIDENT_RUNNING &&
            !resident->is_killed && resident_stays(tenancy, resident))
            return true;
    return false;
}

static void vacate(struct tenancy *tenancy, struct resident *resident, const char *error,
                   bool lost_peer) {
    struct place *place = place_of(tenancy, resident);
    place->state = PLACE_EXITED;
    place->is_alive = true;
    place->after_notice = !error || resident->is_aborted || resident->is_told;
    if (!place->after_notice) {
        place->exit_code = 1;
        place->lost_peer = lost_peer;
        text_replace(&place->message, error);
    }
    tenancy->has_news |= !tenancy->is_stopping;
}

static void give_up_place(struct tenancy *tenancy, struct resident *resident) {
    resident->local_rank = -1;
    tenancy->has_news |= !tenancy_is_busy(tenancy);
}

void resident_step_aside(struct tenancy *tenancy, struct resident *resident) {
    vacate(tenancy, resident, NULL, false);
    give_up_place(tenancy, resident);
}

static bool is_heard(const struct resident *resident) {
    return resident->has_begun && resident->state <= RESIDENT_RUNNING && !resident->is_killed &&
           !resident->is_hung;
}

void tenancy_left(struct tenancy *tenancy, struct resident *resident, const char *error,
                  bool lost_peer, int64_t rejoin_by_ms) {
    if (!is_heard(resident) || resident->membership != MEMBERSHIP_ADMITTED)
        return;
    vacate(tenancy, resident, error, lost_peer);
    resident->membership = MEMBERSHIP_LEAVING;
    resident->deadline_ms = rejoin_by_ms;
}

void tenancy_keep(struct tenancy *tenancy, struct resident *resident, bool home_ranks, int size) {
    if (!is_heard(resident))
        return;
    tenancy->keeps_home_ranks |= home_ranks;
    /* A newcomer only guesses at the job's size. */
    if (size > 0 && resident->local_rank >= 0 && size != tenancy->kept_size) {
        tenancy->kept_size = size;
        tenancy->has_news = true;
    }
}

void tenancy_exiting(struct resident *resident) {
    if (!is_heard(resident) || resident->membership != MEMBERSHIP_ADMITTED)
        return;
    resident->membership = MEMBERSHIP_ENDED;
    /* It needs no notice, and an abort that it has not answered came too late to be the cause. */
    resident->is_told = true;
    resident->is_aborted = false;
}

void tenancy_stepped(struct tenancy *tenancy, struct resident *resident, int64_t deadline_ms) {
    if (!is_heard(resident) || resident->membership == MEMBERSHIP_ENDED)
        return;
    /* An abort runs while the rank may still be in its step, so it has no say in the deadline
     * unless it has failed. */
    if (resident->membership == MEMBERSHIP_LEAVING || deadline_ms == 0)
        resident->deadline_ms = deadline_ms;
}

void tenancy_joined(struct tenancy *tenancy, struct resident *resident) {
    if (!is_heard(resident) || resident->membership == MEMBERSHIP_ENDED ||
        resident->deadline_ms == 0)
        return;
    tenancy_left(tenancy, resident, NULL, false, NEVER);
    bool was_leaving = resident->membership == MEMBERSHIP_LEAVING;
    resident->membership = MEMBERSHIP_WAITING;
    resident->deadline_ms = NEVER;
    tenancy->is_in_place = true;
    tenancy->warm_failures = 0;
    if (!was_leaving)
        tenancy->has_news = true;
    else if (!resident->is_told)
        give_up_place(tenancy, resident);
}

void tenancy_resumed(struct tenancy *tenancy, struct resident *resident) {
    if (resident->membership != MEMBERSHIP_ADMITTED)
        return;
    place_of(tenancy, resident)->has_resumed = true;
    bool is_last = true;
    for (int i = 0; i < tenancy->size; i++)
        is_last &= tenancy->places[i].has_resumed;
    tenancy->has_news |= is_last;
}

void tenancy_closed(struct tenancy *tenancy, struct resident *resident, int64_t now_ms) {
    if (!is_heard(resident) || resident->membership == MEMBERSHIP_NONE)
        return;
    if (resident->local_rank < 0) {
        resident->deadline_ms = MIN(resident->deadline_ms, now_ms + FAREWELL_MS);
        tenancy->has_news = true;
    }
    resident->membership = MEMBERSHIP_ENDED;
}

/* Survivors in their former order, then those that have joined, then those that are on the way. */
static int compare_claims(const void *a, const void *b) {
    const struct resident *first = *(struct resident *const *)a;
    const struct resident *second = *(struct resident *const *)b;
    if ((first->former_rank < 0) != (second->former_rank < 0))
        return first->former_rank < 0 ? 1 : -1;
    return first->former_rank - second->former_rank ?: is_warm(second) - is_warm(first);
}

/* Survivors keep their local ranks where all of them can, and newcomers fill the gaps. */
static void place_as_before(struct tenancy *tenancy, const GPtrArray *begun,
                            const struct start_order *order) {
    for (int i = 0; i < tenancy->size; i++)
        tenancy->places[i].home_rank = order->first_rank + i;
    bool can_keep = true;
    int last = -1;
    FOR_EACH (struct resident, resident, begun) {
        can_keep &= resident->former_rank < 0 ||
                    (resident->former_rank > last && resident->former_rank < tenancy->size);
        last = MAX(last, resident->former_rank);
    }
    FOR_EACH (struct resident, resident, begun) {
        bool keeps = can_keep && resident->former_rank >= 0 &&
                     !(order->serves_store && resident == begun->pdata[0]);
        take_place(tenancy, resident,
                   keeps ? &tenancy->places[resident->former_rank] : open_place(tenancy));
    }
}

void seat_survivors(struct tenancy *tenancy, const struct start_order *order) {
    g_autoptr(GPtrArray) begun = g_ptr_array_new();
    FOR_EACH (struct resident, resident, tenancy->residents)
        if (resident->has_begun && resident_is_available(resident) &&
            resident_has_granted_gpus(tenancy, resident))
            g_ptr_array_add(begun, resident);
    g_ptr_array_sort(begun, compare_claims);
    g_ptr_array_set_size(begun, MIN((int)begun->len, tenancy->size));
    if (order->is_in_home_order)
        place_by_home_rank(tenancy, begun);
    else
        place_as_before(tenancy, begun, order);
    tenancy->has_news |= begun->len > 0;
}

void unseat_survivors(struct tenancy *tenancy) {
    FOR_EACH (struct resident, resident, tenancy->residents) {
        /* One that has had notice keeps its place, and with it the time at which it is killed. */
        if (tenancy->is_in_place && resident->local_rank >= 0 && !resident->is_told &&
            resident->state <= RESIDENT_RUNNING && resident->membership < MEMBERSHIP_ADMITTED) {
            place_of(tenancy, resident)->state = PLACE_NOT_SPAWNED;
            give_up_place(tenancy, resident);
        }
    }
}
