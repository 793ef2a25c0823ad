/* Hands out home ranks: the RANK with which a process of an in-place job runs the top of its
 * script, and so seeds its generators and opens its logs. No two processes have the same one. */
#include "coordinator/core/internal.h"

/* What one seat is being given. */
struct grant {
    struct seat *seat;
    GArray *homes;
};

/* Unless the job keeps them, a process's home rank is its rank, and only newcomers need one. */
static guint wanted_by(const struct seat *seat) {
    if (!seat->job->keeps_home_ranks)
        return MAX(seat->granted - (seat->member ? seat->member->size : 0), 0);
    return MAX(seat->granted, seat_busy_member(seat) ? seat->member->size : 0);
}

static bool take(struct grant *grant, GHashTable *taken, int rank) {
    const struct job *job = grant->seat->job;
    if ((!job->keeps_home_ranks && rank < job->generation.world_size) ||
        !g_hash_table_add(taken, GINT_TO_POINTER(rank)))
        return false;
    g_array_append_val(grant->homes, rank);
    return true;
}

static bool lacks_some(const struct grant *grant) {
    return grant->homes->len < wanted_by(grant->seat);
}

/* Even beyond its slots, since its agent chooses which processes stay. */
static void take_own(struct grant *grant, GHashTable *taken) {
    struct seat *seat = grant->seat;
    for (guint i = 0; i < seat->homes_in_use->len; i++)
        if (!take(grant, taken, g_array_index(seat->homes_in_use, int, i)) && !seat->member)
            seat->has_taken_home = true;
}

/* Only where a process may have begun with one. Otherwise a lower one may have come free. */
static void take_former(struct grant *grant, GHashTable *taken) {
    const struct seat *seat = grant->seat;
    if (seat->member || seat->may_be_warming || !seat->job->keeps_home_ranks)
        for (guint i = 0; i < seat->homes->len && lacks_some(grant); i++)
            take(grant, taken, g_array_index(seat->homes, int, i));
}

static void take_members_ranks(struct grant *grant, GHashTable *taken) {
    const struct member *member = grant->seat->member;
    for (int i = 0; member && i < member->size && lacks_some(grant); i++)
        take(grant, taken, member->first_rank + i);
}

static int compare_ranks(const void *a, const void *b) {
    return (*(const int *)a > *(const int *)b) - (*(const int *)a < *(const int *)b);
}

static void give(struct grant *grant) {
    struct seat *seat = grant->seat;
    const GArray *homes = grant->homes;
    g_array_sort(grant->homes, compare_ranks);
    seat->must_ask |= homes->len != seat->homes->len ||
                      memcmp(homes->data, seat->homes->data, homes->len * sizeof(int)) != 0;
    g_array_unref(seat->homes);
    seat->homes = grant->homes;
}

/* Members come first: their processes hold the job's state. */
void home_ranks_grant(struct job *job) {
    g_autofree struct grant *grants = g_new(struct grant, job->seats->len);
    size_t count = 0;
    FOR_EACH (struct seat, seat, job->seats) {
        seat->has_taken_home = false;
        if (wanted_by(seat) > 0)
            grants[count++] = (struct grant){seat, g_array_new(FALSE, FALSE, sizeof(int))};
        else
            g_array_set_size(seat->homes, 0);
    }
    g_autoptr(GHashTable) taken = g_hash_table_new(NULL, NULL);
    for (int is_member = 1; is_member >= 0; is_member--) {
        for (size_t i = 0; i < count; i++)
            if ((grants[i].seat->member != NULL) == is_member)
                take_own(&grants[i], taken);
        for (size_t i = 0; i < count; i++)
            if ((grants[i].seat->member != NULL) == is_member)
                take_former(&grants[i], taken);
    }
    for (size_t i = 0; i < count; i++)
        take_members_ranks(&grants[i], taken);
    int unused = job->keeps_home_ranks ? 0 : job->generation.world_size;
    for (size_t i = 0; i < count; i++) {
        while (lacks_some(&grants[i]))
            take(&grants[i], taken, unused++);
        give(&grants[i]);
    }
}

void home_ranks_take_report(struct seat *seat, const struct job_report *report) {
    if (report->is_in_place && report->keeps_home_ranks && !seat->job->keeps_home_ranks) {
        seat->job->keeps_home_ranks = true;
        FOR_EACH (struct seat, other, seat->job->seats)
            other->must_ask = other->is_engaged;
    }
    g_array_set_size(seat->homes_in_use, 0);
    g_array_append_vals(seat->homes_in_use, report->home_ranks, report->home_rank_count);
    if (report->prepare_serial == seat->serial)
        seat->may_be_warming = seat->warms;
}

bool home_ranks_are_settled(const struct job *job) {
    if (!job->keeps_home_ranks)
        return true;
    FOR_EACH (struct seat, seat, job->seats) {
        const struct host *host = seat->host;
        bool is_unheard = seat->member && host->is_awaited && host_is_connected(host);
        if ((is_unheard && job->phase == PHASE_RUNNING) ||
            (host->link == LINK_UP && (int)seat->homes_in_use->len > seat_slots_to_ask(seat)))
            return false;
    }
    return true;
}

bool home_ranks_set_the_order(const struct job *job) {
    if (job->keeps_home_ranks)
        FOR_EACH (struct seat, seat, job->seats)
            if ((seat->homes_in_use->len > 0 || seat->may_be_warming) && seat_ready_slots(seat) > 0)
                return true;
    return false;
}

void home_ranks_start_over(struct job *job) {
    if (job->keeps_home_ranks) {
        FOR_EACH (struct seat, seat, job->seats) {
            g_array_set_size(seat->homes, 0);
            seat->must_ask = seat->is_engaged;
        }
    }
}
