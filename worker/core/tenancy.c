/* Records orders, and news of processes. */
#include <signal.h>

#include "common/text.h"
#include "worker/core/internal.h"

/* After a clean exit, what is left of the rank's process group (a `tee`, say) may finish. */
#define LINGER_MS SECOND_MS
/* Forks for the next generation leave the CPU to this one's start for so long. */
#define FORK_PAUSE_MS SECOND_MS

static void replace_list(char ***field, char *const *list) {
    g_strfreev(*field);
    *field = list ? g_strdupv((char **)list) : g_new0(char *, 1);
}

static void enter_generation(struct tenancy *tenancy, int generation, int size) {
    for (int i = 0; i < tenancy->size; i++) {
        g_free(tenancy->places[i].message);
        g_strfreev(tenancy->places[i].gpus);
    }
    g_free(tenancy->places);
    tenancy->generation = generation;
    tenancy->size = size;
    tenancy->kept_size = 0;
    tenancy->places = g_new0(struct place, size);
    tenancy->is_invited = tenancy->is_stopping = tenancy->keeps_ranks = false;
    tenancy->wants_store = false;
    tenancy->kill_ms = tenancy->rejoin_by_ms = NEVER;
}

void tenancy_init(struct tenancy *tenancy, GHashTable *taken_gpus) {
    *tenancy = (struct tenancy){taken_gpus, .residents = g_ptr_array_new(),
                                .granted_homes = g_array_new(FALSE, FALSE, sizeof(int))};
    replace_list(&tenancy->granted_gpus, NULL);
    replace_list(&tenancy->gpus, NULL);
    enter_generation(tenancy, -1, 0);
}

void tenancy_clear(struct tenancy *tenancy) {
    enter_generation(tenancy, -1, 0);
    g_ptr_array_unref(tenancy->residents);
    g_array_unref(tenancy->granted_homes);
    g_strfreev(tenancy->granted_gpus);
    g_strfreev(tenancy->gpus);
    g_free(tenancy->spawn_error);
}

void resident_free(struct tenancy *tenancy, struct resident *resident) {
    for (char **gpu = resident->gpus; gpu && *gpu; gpu++)
        g_hash_table_remove(tenancy->taken_gpus, *gpu);
    g_strfreev(resident->gpus);
    g_free(resident);
}

void tenancy_prepare(struct tenancy *tenancy, const struct prepare_order *order) {
    tenancy->prepare_serial = order->serial;
    tenancy->wanted = order->slots;
    tenancy->ready = MIN(tenancy->ready, order->slots);
    tenancy->is_in_place |= order->is_in_place;
    tenancy->warms = order->warms;
    g_array_set_size(tenancy->granted_homes, 0);
    g_array_append_vals(tenancy->granted_homes, order->home_ranks, order->home_rank_count);
    tenancy->spare_home = order->spare_home;
    tenancy->keeps_home_ranks |= order->keeps_home_ranks;
    replace_list(&tenancy->granted_gpus, order->gpus);
    g_clear_pointer(&tenancy->spawn_error, g_free);
    tenancy->has_news = true;
}

/* Survivors hold GPUs that need not be the first of the grant, so newcomers choose from all. But a
 * generation keeps its places, and their GPUs, after the grant has shrunk. */
bool draws_on_grant(const struct tenancy *tenancy) {
    return tenancy->is_in_place &&
           (tenancy->wanted >= tenancy->size || tenancy->is_stopping || !tenancy_is_busy(tenancy));
}

char **tenancy_other_gpus(const struct tenancy *tenancy, const struct place *place) {
    size_t each = place->gpus ? g_strv_length(place->gpus) : 0;
    size_t first = (place - tenancy->places) * each, named = g_strv_length(tenancy->gpus);
    for (size_t i = 0; i < each; i++)
        if (first + i >= named || !g_str_equal(place->gpus[i], tenancy->gpus[first + i]))
            return place->gpus;
    return NULL;
}

char **tenancy_gpus(const struct tenancy *tenancy) {
    return draws_on_grant(tenancy) ? tenancy->granted_gpus : tenancy->gpus;
}

struct place *place_of(const struct tenancy *tenancy, const struct resident *resident) {
    return resident->local_rank >= 0 ? &tenancy->places[resident->local_rank] : NULL;
}

struct place *open_place(const struct tenancy *tenancy) {
    for (int i = 0; i < tenancy->size && !tenancy->is_stopping; i++)
        if (!tenancy->places[i].gpus && tenancy->places[i].state == PLACE_STARTING)
            return &tenancy->places[i];
    return NULL;
}

void take_place(struct tenancy *tenancy, struct resident *resident, struct place *place) {
    resident->local_rank = (int)(place - tenancy->places);
    resident->home_rank = place->home_rank;
    resident->is_invited = resident->is_aborted = false;
    place->gpus = g_strdupv(resident->gpus);
    place->pid = resident->pid;
    if (resident->state == RESIDENT_RUNNING)
        place->state = PLACE_RUNNING;
}

bool resident_is_wanted(const struct resident *resident) {
    return resident->state <= RESIDENT_RUNNING && !resident->is_killed && !resident->is_told &&
           !resident->is_stopped && resident->membership != MEMBERSHIP_ENDED;
}

bool resident_is_available(const struct resident *resident) {
    return resident->local_rank < 0 && resident_is_wanted(resident);
}

int count_placed(const struct tenancy *tenancy) {
    int count = 0;
    FOR_EACH (struct resident, resident, tenancy->residents)
        count += resident->local_rank >= 0 && resident->state != RESIDENT_GONE;
    return count;
}

bool tenancy_is_busy(const struct tenancy *tenancy) {
    return count_placed(tenancy) > 0 || open_place(tenancy);
}

bool tenancy_start(struct tenancy *tenancy, int64_t now_ms, const struct start_order *order) {
    if (order->generation <= tenancy->generation || tenancy_is_busy(tenancy) ||
        tenancy->is_released || tenancy->expects_signals)
        return false;
    enter_generation(tenancy, order->generation, order->size);
    replace_list(&tenancy->gpus, order->gpus);
    tenancy->placed_by_ms = now_ms + READY_MS;
    tenancy->fork_after_ms = now_ms + FORK_PAUSE_MS;
    tenancy->wants_store = order->serves_store;
    tenancy->has_store = false;
    seat_survivors(tenancy, order);
    return true;
}

static void stop_waiting_residents(struct tenancy *tenancy, const struct stop_order *order) {
    if (count_placed(tenancy) == 0)
        tenancy->notice_signal = order->signo;
    FOR_EACH (struct resident, resident, tenancy->residents) {
        if (resident->local_rank < 0 && resident->membership == MEMBERSHIP_WAITING) {
            resident->is_stopped = true;
            resident->deadline_ms = MIN(resident->deadline_ms, order->kill_ms);
        }
    }
}

bool tenancy_stop(struct tenancy *tenancy, int64_t now_ms, const struct stop_order *order) {
    if (order->generation < tenancy->generation ||
        (order->generation > tenancy->generation && tenancy_is_busy(tenancy)))
        return false;
    /* A stop can overtake a start that was lost with a link. It is answered all the same. */
    if (order->generation > tenancy->generation)
        enter_generation(tenancy, order->generation, 0);
    bool is_new = !tenancy->is_stopping || order->kill_ms < tenancy->kill_ms;
    if (!tenancy->is_stopping) {
        tenancy->notice_signal = order->signo;
        tenancy->keeps_ranks = true;
        tenancy->reassure_ms = now_ms + REASSURE_MS;
        tenancy->has_news |= count_placed(tenancy) == 0;
    }
    tenancy->is_stopping = true;
    tenancy->keeps_ranks &= order->keeps_ranks;
    tenancy->kill_ms = MIN(tenancy->kill_ms, order->kill_ms);
    tenancy->rejoin_by_ms = MIN(tenancy->rejoin_by_ms, order->rejoin_by_ms);
    tenancy->wants_store &= order->keeps_store;
    if (!order->keeps_ranks)
        stop_waiting_residents(tenancy, order);
    FOR_EACH (struct resident, resident, tenancy->residents)
        resident->is_hung |= order->has_hung_rank && resident->local_rank == order->hung_rank;
    return is_new;
}

void tenancy_release(struct tenancy *tenancy) {
    tenancy_stop(tenancy, 0, &(struct stop_order){tenancy->generation, SIGKILL});
    tenancy->wanted = tenancy->ready = 0;
    tenancy->is_released = true;
}

void tenancy_discard_held(struct tenancy *tenancy) {
    FOR_EACH (struct resident, resident, tenancy->residents)
        resident->is_discarded |= !resident->has_begun;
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
        unseat_survivors(tenancy);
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
    if (!resident->has_begun || resident->state != RESIDENT_HELD)
        return;
    resident->state = RESIDENT_RUNNING;
    if (!place)
        return;
    place->state = PLACE_RUNNING;
    place->pid = resident->pid;
    bool is_last = true;
    for (int i = 0; i < tenancy->size; i++)
        is_last &= tenancy->places[i].state != PLACE_STARTING;
    tenancy->has_news |= is_last;
}

void lose_newcomer(struct tenancy *tenancy, int64_t now_ms) {
    tenancy->warm_after_ms = now_ms + MIN(SECOND_MS << MIN(tenancy->warm_failures, 6), MINUTE_MS);
    tenancy->warm_failures++;
    tenancy->has_news = true;
}

void tenancy_exited(struct tenancy *tenancy, struct resident *resident, int64_t now_ms,
                    const struct exit_news *news) {
    if (resident->state == RESIDENT_SPAWNING && !resident->is_killed && !resident->is_told)
        tenancy_spawn_failed(tenancy, resident, "a rank was killed while it was being started", 0);
    if (resident->state >= RESIDENT_EXITED)
        return;
    if (resident->has_begun && resident->local_rank < 0 && !resident->is_killed)
        lose_newcomer(tenancy, now_ms);
    if (!resident->has_begun)
        tenancy->fork_after_ms = now_ms + FORK_PAUSE_MS;
    resident->state = RESIDENT_EXITED;
    bool is_clean = !news->exit_code && !news->signo;
    /* After a notice the wrapper may go first, while the program behind it is still saving. */
    if (!resident->is_stopped)
        resident->deadline_ms =
            resident->heard_notice ? NEVER : now_ms + (is_clean ? LINGER_MS : 0);
    struct place *place = place_of(tenancy, resident);
    if (!place || place->is_alive)
        return;
    place->state = PLACE_EXITED;
    place->pid = resident->pid;
    place->exit_code = news->exit_code;
    place->signo = news->signo;
    place->after_notice = resident->heard_notice || resident->is_killed || resident->is_autopsied ||
                          tenancy->expects_signals || (resident->is_aborted && !is_clean);
    place->by_our_signal = (resident->is_killed && news->signo == SIGKILL) ||
                           resident->is_autopsied ||
                           (resident->heard_notice && news->signo == tenancy->notice_signal);
    place->had_raised = news->had_raised;
    place->out_of_memory = news->out_of_memory && !place->by_our_signal;
    bool is_evidence =
        !place->after_notice || news->had_raised || !place->by_our_signal || resident->is_hung;
    if (!is_clean && is_evidence)
        text_replace(&place->message, news->message);
    /* While stopping, one report at the end says it all. */
    tenancy->has_news |= !tenancy->is_stopping;
}

void tenancy_gone(struct tenancy *tenancy, struct resident *resident) {
    resident->state = RESIDENT_GONE;
    tenancy->has_news |=
        resident->is_stopped || (resident->local_rank >= 0 && !tenancy_is_busy(tenancy));
}
