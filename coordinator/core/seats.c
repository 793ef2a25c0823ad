/* A job's claim on one host: its GPUs, and having ranks ready there. */
#include "common/text.h"
#include "coordinator/core/internal.h"

#define SPAWN_RETRY_MS (10 * SECOND_MS)
/* With --preload, this many spares do the imports, and one more for so many of the job's hosts. */
#define HOT_SPARES 2
#define HOSTS_PER_HOT_SPARE 32

struct seat *seat_find(const struct job *job, const struct host *host) {
    FOR_EACH (struct seat, seat, host->seats)
        if (seat->job == job)
            return seat;
    return NULL;
}

struct seat *seat_obtain(struct job *job, struct host *host) {
    struct seat *seat = seat_find(job, host);
    if (seat)
        return seat;
    seat = g_new0(struct seat, 1);
    seat->job = job;
    seat->host = host;
    seat->gpus = g_array_new(FALSE, FALSE, sizeof(guint));
    seat->homes = g_array_new(FALSE, FALSE, sizeof(int));
    seat->homes_in_use = g_array_new(FALSE, FALSE, sizeof(int));
    g_ptr_array_add(job->seats, seat);
    g_ptr_array_add(host->seats, seat);
    return seat;
}

void seat_free(struct seat *seat) {
    for (size_t i = 0; i < seat->host->gpu_count; i++)
        if (seat->host->gpus[i].owner == seat)
            seat->host->gpus[i].owner = NULL;
    if (seat->member)
        seat->member->seat = NULL;
    g_ptr_array_remove_fast(seat->host->seats, seat);
    g_array_unref(seat->gpus);
    g_array_unref(seat->homes);
    g_array_unref(seat->homes_in_use);
    g_free(seat->unfit.message);
    g_free(seat);
}

struct member *seat_busy_member(const struct seat *seat) {
    return seat->member && seat->member->state != MEMBER_STOPPED ? seat->member : NULL;
}

static bool rank_lives(const struct rank *rank) {
    return rank->state < RANK_EXITED || rank->is_alive;
}

int seat_survivors_left(const struct seat *seat) {
    const struct member *member = seat->member;
    int living = 0;
    for (int i = 0; member && i < member->size; i++)
        living += rank_lives(&member->ranks[i]);
    living = MIN(living, seat->warm);
    return living > 0 && seat->job->policy.whole_hosts && living < member->size ? 0 : living;
}

void seat_retry(struct seat *seat) {
    seat->must_ask |= seat->unfit.message && seat->is_engaged;
    g_clear_pointer(&seat->unfit.message, g_free);
}

int seat_slots_to_ask(const struct seat *seat) {
    return seat->has_taken_home ? 0 : seat->granted;
}

int seat_ready_slots(const struct seat *seat) {
    if (seat->host->link != LINK_UP || host_is_being_checked(seat->host))
        return 0;
    int ready = MIN(seat->granted, seat->unfit.message ? seat_survivors_left(seat) : seat->ready);
    bool is_warming = job_counts_warm_only(seat->job);
    if (is_warming)
        ready = MIN(ready, seat->warm);
    /* A host's new processes are ready at about the same time, and should share one reset. */
    bool is_whole = seat->job->policy.whole_hosts ||
                    (is_warming && seat->job->phase == PHASE_RUNNING && !seat->member);
    return is_whole && ready < seat->granted ? 0 : ready;
}

int seat_healthy_gpus(const struct seat *seat) {
    int count = 0;
    for (size_t i = 0; i < seat->host->gpu_count; i++)
        count += seat->host->gpus[i].owner == seat && !seat->host->gpus[i].fault;
    return count;
}

static bool seat_lists_gpu(const struct seat *seat, guint index) {
    for (guint i = 0; i < seat->gpus->len; i++)
        if (g_array_index(seat->gpus, guint, i) == index)
            return true;
    return false;
}

static struct host_gpu *granted_gpu(const struct seat *seat, guint position) {
    return &seat->host->gpus[g_array_index(seat->gpus, guint, position)];
}

bool seat_is_granted_gpu(const struct seat *seat, const char *id) {
    for (guint i = 0; i < seat->gpus->len; i++)
        if (g_str_equal(granted_gpu(seat, i)->id, id))
            return true;
    return false;
}

static guint seat_wanted_gpus(const struct seat *seat) {
    return seat->granted * MAX(seat->job->policy.gpus_per_rank, 0);
}

static bool member_has_gpu(const struct member *member, const struct host_gpu *gpu) {
    return member && g_strv_contains((const char *const *)member->gpus, gpu->id);
}

/* How much it would cost the seat to give up the GPU. */
enum attachment { NO_RANK_ON_IT, DEAD_RANK_ON_IT, LIVING_RANK_ON_IT };

static enum attachment attachment_to(const struct seat *seat, const struct host_gpu *gpu) {
    const struct member *member = seat->member;
    for (int i = 0; member && member->gpus[i]; i++)
        if (g_str_equal(member->gpus[i], gpu->id))
            return rank_lives(&member->ranks[i / seat->job->policy.gpus_per_rank])
                       ? LIVING_RANK_ON_IT
                       : DEAD_RANK_ON_IT;
    return NO_RANK_ON_IT;
}

/* Which GPUs survivors are on is a guess until their agent says. The grant follows them. */
static void follow_ranks(struct seat *seat) {
    for (guint index = 0; index < seat->host->gpu_count; index++) {
        struct host_gpu *gpu = &seat->host->gpus[index];
        if (gpu->fault || (gpu->owner && gpu->owner != seat) || seat_lists_gpu(seat, index) ||
            attachment_to(seat, gpu) != LIVING_RANK_ON_IT)
            continue;
        for (guint i = 0; i < seat->gpus->len; i++) {
            if (attachment_to(seat, granted_gpu(seat, i)) == NO_RANK_ON_IT) {
                g_array_index(seat->gpus, guint, i) = index;
                gpu->owner = seat;
                seat->must_ask = seat->is_engaged;
                break;
            }
        }
    }
}

/* A GPU stays owned while a process may be on it, even after the grant has shrunk. */
void seat_drop_gpus(struct seat *seat) {
    struct host_gpu *gpus = seat->host->gpus;
    for (guint i = seat->gpus->len; i-- > 0;)
        if (granted_gpu(seat, i)->fault) {
            g_array_remove_index(seat->gpus, i);
            seat->must_ask = seat->is_engaged;
        }
    if (seat->job->is_in_place && seat_busy_member(seat))
        follow_ranks(seat);
    for (enum attachment most = NO_RANK_ON_IT; seat->gpus->len > seat_wanted_gpus(seat); most++)
        for (guint i = seat->gpus->len; i-- > 0 && seat->gpus->len > seat_wanted_gpus(seat);)
            if (attachment_to(seat, granted_gpu(seat, i)) <= most)
                g_array_remove_index(seat->gpus, i);
    const struct member *member = seat_busy_member(seat);
    for (guint i = 0; i < seat->host->gpu_count; i++)
        if (gpus[i].owner == seat && !seat_lists_gpu(seat, i) && !member_has_gpu(member, &gpus[i]))
            gpus[i].owner = NULL;
}

static int compare_indices(const void *a, const void *b) {
    return (int)*(const guint *)a - (int)*(const guint *)b;
}

void seat_take_gpus(struct seat *seat) {
    /* Its own come first: those that it still holds for ranks that are stopping. */
    const struct seat *owners[] = {seat, NULL};
    for (size_t pass = 0; pass < G_N_ELEMENTS(owners); pass++) {
        for (guint i = 0; i < seat->host->gpu_count; i++) {
            struct host_gpu *gpu = &seat->host->gpus[i];
            if (seat->gpus->len < seat_wanted_gpus(seat) && gpu->owner == owners[pass] &&
                !gpu->fault && !seat_lists_gpu(seat, i)) {
                gpu->owner = seat;
                seat->must_ask = seat->is_engaged;
                g_array_append_val(seat->gpus, i);
            }
        }
    }
    g_assert(seat->gpus->len == seat_wanted_gpus(seat));
    g_array_sort(seat->gpus, compare_indices);
}

void seat_disengage(struct seat *seat) {
    seat->is_engaged = seat->must_ask = seat->has_served = seat->may_be_warming = false;
    seat->asked = seat->ready = seat->warm = 0;
    g_array_set_size(seat->homes_in_use, 0);
    if (seat->member)
        seat->member->is_survivor = false;
}

char **seat_gpu_ids(const struct seat *seat, guint count) {
    char **ids = g_new0(char *, count + 1);
    bool may_choose = seat->job->is_in_place && count < seat->gpus->len;
    guint taken = 0;
    for (int wants_living = may_choose; wants_living >= 0; wants_living--) {
        for (guint i = 0; i < seat->gpus->len && taken < count; i++) {
            const struct host_gpu *gpu = granted_gpu(seat, i);
            if (!may_choose || (attachment_to(seat, gpu) == LIVING_RANK_ON_IT) == wants_living)
                ids[taken++] = (char *)gpu->id;
        }
    }
    return ids;
}

static void ask(struct core *core, struct seat *seat, int slots, bool warms, int job_slots) {
    if ((slots == seat->asked && warms == seat->warms && !seat->must_ask) ||
        seat->host->link != LINK_UP)
        return;
    if (slots > seat->asked)
        seat->asked_ms = core->now_ms;
    seat->is_engaged = true;
    seat->must_ask = false;
    seat->asked = slots;
    seat->ready = MIN(seat->ready, slots);
    struct action *action = core_act(core, ACTION_PREPARE, seat->host, seat->job);
    action->serial = seat->serial = ++core->serial;
    action->slots = slots;
    action->in_place = seat->job->is_in_place;
    action->warms = seat->warms = warms;
    seat->may_be_warming |= warms;
    action->placement.is_in_home_order = seat->job->keeps_home_ranks;
    action->placement.first_rank = seat->job->generation.world_size;
    action->placement.world_size = job_slots;
    action->placement.home_ranks = seat->homes->len > 0 ? g_array_copy(seat->homes) : NULL;
    action->placement.gpus = seat_gpu_ids(seat, seat->gpus->len);
}

/* Before a job that has never run is failed for a program that no host has, each host is tried. */
static bool is_probing(const struct job *job) {
    if (job->has_run || job->shortage == SHORTAGE_NONE)
        return false;
    FOR_EACH (struct seat, seat, job->seats)
        if (seat->unfit.message)
            return true;
    return false;
}

static bool is_idle(const struct host *host) {
    FOR_EACH (struct seat, seat, host->seats)
        if (seat->granted > 0)
            return false;
    return true;
}

/* A spare is told of the job by a request for no slots. The allocator too goes by name. */
static void engage_spares(struct core *core, struct job *job) {
    int missing = HOT_SPARES + (int)job->generation.members->len / HOSTS_PER_HOT_SPARE;
    FOR_EACH (struct seat, seat, job->seats)
        missing -= seat->is_engaged && seat->granted == 0 && !seat->unfit.message &&
                   !seat->cooldown_until_ms && job_could_use(job, seat->host);
    FOR_EACH_HOST (host, core) {
        if (missing <= 0)
            break;
        const struct seat *seat = seat_find(job, host);
        if (is_idle(host) && !(seat && seat->is_engaged) && job_could_use(job, host)) {
            seat_obtain(job, host)->must_ask = true;
            missing--;
        }
    }
}

void seats_prepare(struct core *core, struct job *job) {
    if (job->policy.preloads && job->shortage == SHORTAGE_NONE && !core->allocation_is_stale)
        engage_spares(core, job);
    bool probes = is_probing(job);
    if (probes) {
        FOR_EACH_HOST (host, core)
            if (job_could_use(job, host))
                seat_obtain(job, host);
    }
    int job_slots = 0;
    if (job->is_in_place) {
        home_ranks_grant(job);
        FOR_EACH (struct seat, seat, job->seats)
            job_slots += seat->granted;
    }
    bool may_warm = in_place_may_warm(core, job);
    FOR_EACH (struct seat, seat, job->seats) {
        if (seat->unfit.message && core_due(core, seat->unfit_until_ms)) {
            seat_retry(seat);
            core_reallocate(core);
        }
        bool is_probed = probes && !seat->unfit.message && job_could_use(job, seat->host);
        bool warms = may_warm && seat->granted > (seat->member ? seat->member->size : 0);
        ask(core, seat, is_probed ? 1 : seat_slots_to_ask(seat), warms, job_slots);
    }
}

/* Each try may shrink a --preemptible job for nothing, so they grow rarer. */
static int64_t retry_delay(const struct seat *seat) {
    return SPAWN_RETRY_MS << MIN(seat->unfit_streak, seat->unfit.is_transient ? 3 : 6);
}

static void take_spawn_error(struct core *core, struct seat *seat,
                             const struct spawn_error *error) {
    seat->unfit = *error;
    seat->unfit.message = g_strdup(error->message);
    /* A program that the job has run is more likely being replaced than gone for good. */
    bool may_mend = error->is_transient || seat->job->has_run;
    seat->unfit_until_ms = may_mend ? core->now_ms + retry_delay(seat) : NEVER;
    seat->ready = 0;
    bool has_ranks = seat->job->has_run && seat_busy_member(seat);
    if (seat->unfit_streak++ == 0)
        core_tell(core, seat->job, "host_unfit", "host %s %s: %s", seat->host->name,
                  has_ranks ? "can start no more ranks" : "sits out", error->message);
    core_reallocate(core);
}

/* Hosts end their imports at different moments. Rather than start small and reset at once, the job
 * gives the others as long again as the first one took. */
static void wait_for_other_imports(struct core *core, const struct seat *first) {
    const struct job *job = first->job;
    FOR_EACH (struct seat, seat, job->seats)
        if (seat->ready > 0)
            return;
    int64_t until_ms = core->now_ms + MAX(core->now_ms - first->asked_ms, 0);
    FOR_EACH (struct seat, seat, job->seats)
        seat->asked_ms = until_ms;
}

void seat_take_report(struct core *core, struct seat *seat, const struct job_report *report) {
    /* A job that is short has slots only for its survivors. */
    if (seat->job->shortage && seat->granted > 0 && report->warm < seat->warm)
        core_reallocate(core);
    seat->warm = report->warm;
    home_ranks_take_report(seat, report);
    kept_size_take_report(core, seat->job, report);
    if (report->is_in_place && !seat->job->is_in_place) {
        seat->job->is_in_place = true;
        FOR_EACH (struct seat, other, seat->job->seats)
            other->must_ask = other->is_engaged;
    }
    if (report->prepare_serial == seat->serial && !seat->unfit.message) {
        if (seat->job->policy.preloads && seat->job->generation.number < 0 && report->ready > 0)
            wait_for_other_imports(core, seat);
        seat->ready = MIN(report->ready, seat->asked);
        if (seat->ready > 0)
            seat->unfit_streak = 0;
        if (report->spawn_error.message)
            take_spawn_error(core, seat, &report->spawn_error);
    }
    if (seat->member && report->generation == seat->job->generation.number)
        member_take_report(core, seat->member, report);
    if (seat->unfit.message && seat->job->phase != PHASE_RUNNING &&
        seat->granted > seat_survivors_left(seat))
        core_reallocate(core);
    core_reconsider(core);
}
