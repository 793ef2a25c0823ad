/* A job's claim on one host: its GPUs, and having ranks ready there. */
#include "common/text.h"
#include "coordinator/core/internal.h"

#define SPAWN_RETRY_MS (10 * SECOND_MS)
/* With --preload, this many spares do the imports, and one more for so many of the job's hosts. */
#define HOT_SPARES 2
#define HOSTS_PER_HOT_SPARE 32

struct allocation *allocation_find(const struct job *job, const struct host *host) {
    FOR_EACH (struct allocation, allocation, host->allocations)
        if (allocation->job == job)
            return allocation;
    return NULL;
}

struct allocation *allocation_obtain(struct job *job, struct host *host) {
    struct allocation *allocation = allocation_find(job, host);
    if (allocation)
        return allocation;
    allocation = g_new0(struct allocation, 1);
    allocation->job = job;
    allocation->host = host;
    allocation->gpus = g_array_new(FALSE, FALSE, sizeof(guint));
    allocation->homes = g_array_new(FALSE, FALSE, sizeof(int));
    allocation->homes_in_use = g_array_new(FALSE, FALSE, sizeof(int));
    g_ptr_array_add(job->allocations, allocation);
    g_ptr_array_add(host->allocations, allocation);
    return allocation;
}

void allocation_free(struct allocation *allocation) {
    for (size_t i = 0; i < allocation->host->gpu_count; i++)
        if (allocation->host->gpus[i].owner == allocation)
            allocation->host->gpus[i].owner = NULL;
    if (allocation->member)
        allocation->member->allocation = NULL;
    g_ptr_array_remove_fast(allocation->host->allocations, allocation);
    g_array_unref(allocation->gpus);
    g_array_unref(allocation->homes);
    g_array_unref(allocation->homes_in_use);
    g_free(allocation->unfit.message);
    g_free(allocation);
}

struct member *allocation_busy_member(const struct allocation *allocation) {
    return allocation->member && allocation->member->state != MEMBER_STOPPED ? allocation->member
                                                                             : NULL;
}

static bool rank_lives(const struct rank *rank) {
    return rank->state < RANK_EXITED || rank->is_alive;
}

int allocation_survivors_left(const struct allocation *allocation) {
    const struct member *member = allocation->member;
    int living = 0;
    for (int i = 0; member && i < member->size; i++)
        living += rank_lives(&member->ranks[i]);
    living = MIN(living, allocation->warm);
    return living > 0 && allocation->job->policy.whole_hosts && living < member->size ? 0 : living;
}

void allocation_retry(struct allocation *allocation) {
    allocation->must_ask |= allocation->unfit.message && allocation->is_engaged;
    g_clear_pointer(&allocation->unfit.message, g_free);
}

int allocation_slots_to_ask(const struct allocation *allocation) {
    return allocation->has_taken_home ? 0 : allocation->granted;
}

int allocation_ready_slots(const struct allocation *allocation) {
    if (allocation->host->link != LINK_UP || host_is_being_checked(allocation->host))
        return 0;
    int ready =
        MIN(allocation->granted,
            allocation->unfit.message ? allocation_survivors_left(allocation) : allocation->ready);
    bool is_warming = job_counts_warm_only(allocation->job);
    if (is_warming)
        ready = MIN(ready, allocation->warm);
    /* A host's new processes are ready at about the same time, and should share one reset. */
    bool is_whole = allocation->job->policy.whole_hosts ||
                    (is_warming && allocation->job->phase == PHASE_RUNNING && !allocation->member);
    return is_whole && ready < allocation->granted ? 0 : ready;
}

int allocation_healthy_gpus(const struct allocation *allocation) {
    int count = 0;
    for (size_t i = 0; i < allocation->host->gpu_count; i++)
        count += allocation->host->gpus[i].owner == allocation && !allocation->host->gpus[i].fault;
    return count;
}

static bool allocation_lists_gpu(const struct allocation *allocation, guint index) {
    for (guint i = 0; i < allocation->gpus->len; i++)
        if (g_array_index(allocation->gpus, guint, i) == index)
            return true;
    return false;
}

static struct host_gpu *granted_gpu(const struct allocation *allocation, guint position) {
    return &allocation->host->gpus[g_array_index(allocation->gpus, guint, position)];
}

bool allocation_is_granted_gpu(const struct allocation *allocation, const char *id) {
    for (guint i = 0; i < allocation->gpus->len; i++)
        if (g_str_equal(granted_gpu(allocation, i)->id, id))
            return true;
    return false;
}

static guint allocation_wanted_gpus(const struct allocation *allocation) {
    return allocation->granted * MAX(allocation->job->policy.gpus_per_rank, 0);
}

static bool member_has_gpu(const struct member *member, const struct host_gpu *gpu) {
    return member && g_strv_contains((const char *const *)member->gpus, gpu->id);
}

/* How much it would cost the allocation to give up the GPU. */
enum attachment { NO_RANK_ON_IT, DEAD_RANK_ON_IT, LIVING_RANK_ON_IT };

static enum attachment attachment_to(const struct allocation *allocation,
                                     const struct host_gpu *gpu) {
    const struct member *member = allocation->member;
    for (int i = 0; member && member->gpus[i]; i++)
        if (g_str_equal(member->gpus[i], gpu->id))
            return rank_lives(&member->ranks[i / allocation->job->policy.gpus_per_rank])
                       ? LIVING_RANK_ON_IT
                       : DEAD_RANK_ON_IT;
    return NO_RANK_ON_IT;
}

/* Which GPUs survivors are on is a guess until their agent says. The grant follows them. */
static void follow_ranks(struct allocation *allocation) {
    for (guint index = 0; index < allocation->host->gpu_count; index++) {
        struct host_gpu *gpu = &allocation->host->gpus[index];
        if (gpu->fault || (gpu->owner && gpu->owner != allocation) ||
            allocation_lists_gpu(allocation, index) ||
            attachment_to(allocation, gpu) != LIVING_RANK_ON_IT)
            continue;
        for (guint i = 0; i < allocation->gpus->len; i++) {
            if (attachment_to(allocation, granted_gpu(allocation, i)) == NO_RANK_ON_IT) {
                g_array_index(allocation->gpus, guint, i) = index;
                gpu->owner = allocation;
                allocation->must_ask = allocation->is_engaged;
                break;
            }
        }
    }
}

/* A GPU stays owned while a process may be on it, even after the grant has shrunk. */
void allocation_drop_gpus(struct allocation *allocation) {
    struct host_gpu *gpus = allocation->host->gpus;
    for (guint i = allocation->gpus->len; i-- > 0;)
        if (granted_gpu(allocation, i)->fault) {
            g_array_remove_index(allocation->gpus, i);
            allocation->must_ask = allocation->is_engaged;
        }
    if (allocation->job->is_in_place && allocation_busy_member(allocation))
        follow_ranks(allocation);
    for (enum attachment most = NO_RANK_ON_IT;
         allocation->gpus->len > allocation_wanted_gpus(allocation); most++)
        for (guint i = allocation->gpus->len;
             i-- > 0 && allocation->gpus->len > allocation_wanted_gpus(allocation);)
            if (attachment_to(allocation, granted_gpu(allocation, i)) <= most)
                g_array_remove_index(allocation->gpus, i);
    const struct member *member = allocation_busy_member(allocation);
    for (guint i = 0; i < allocation->host->gpu_count; i++)
        if (gpus[i].owner == allocation && !allocation_lists_gpu(allocation, i) &&
            !member_has_gpu(member, &gpus[i]))
            gpus[i].owner = NULL;
}

static int compare_indices(const void *a, const void *b) {
    return (int)*(const guint *)a - (int)*(const guint *)b;
}

void allocation_take_gpus(struct allocation *allocation) {
    /* Its own come first: those that it still holds for ranks that are stopping. */
    const struct allocation *owners[] = {allocation, NULL};
    for (size_t pass = 0; pass < G_N_ELEMENTS(owners); pass++) {
        for (guint i = 0; i < allocation->host->gpu_count; i++) {
            struct host_gpu *gpu = &allocation->host->gpus[i];
            if (allocation->gpus->len < allocation_wanted_gpus(allocation) &&
                gpu->owner == owners[pass] && !gpu->fault && !allocation_lists_gpu(allocation, i)) {
                gpu->owner = allocation;
                allocation->must_ask = allocation->is_engaged;
                g_array_append_val(allocation->gpus, i);
            }
        }
    }
    g_assert(allocation->gpus->len == allocation_wanted_gpus(allocation));
    g_array_sort(allocation->gpus, compare_indices);
}

void allocation_disengage(struct allocation *allocation) {
    allocation->is_engaged = allocation->must_ask = allocation->has_served =
        allocation->may_be_warming = false;
    allocation->asked = allocation->ready = allocation->warm = 0;
    g_array_set_size(allocation->homes_in_use, 0);
    if (allocation->member)
        allocation->member->is_survivor = false;
}

char **allocation_gpu_ids(const struct allocation *allocation, guint count) {
    char **ids = g_new0(char *, count + 1);
    bool may_choose = allocation->job->is_in_place && count < allocation->gpus->len;
    guint taken = 0;
    for (int wants_living = may_choose; wants_living >= 0; wants_living--) {
        for (guint i = 0; i < allocation->gpus->len && taken < count; i++) {
            const struct host_gpu *gpu = granted_gpu(allocation, i);
            if (!may_choose ||
                (attachment_to(allocation, gpu) == LIVING_RANK_ON_IT) == wants_living)
                ids[taken++] = (char *)gpu->id;
        }
    }
    return ids;
}

static void ask(struct core *core, struct allocation *allocation, int slots, bool warms,
                int job_slots) {
    if ((slots == allocation->asked && warms == allocation->warms && !allocation->must_ask) ||
        allocation->host->link != LINK_UP)
        return;
    if (slots > allocation->asked)
        allocation->asked_ms = core->now_ms;
    allocation->is_engaged = true;
    allocation->must_ask = false;
    allocation->asked = slots;
    allocation->ready = MIN(allocation->ready, slots);
    struct action *action = core_act(core, ACTION_PREPARE, allocation->host, allocation->job);
    action->serial = allocation->serial = ++core->serial;
    action->slots = slots;
    action->in_place = allocation->job->is_in_place;
    action->warms = allocation->warms = warms;
    allocation->may_be_warming |= warms;
    action->placement.is_in_home_order = allocation->job->keeps_home_ranks;
    action->placement.first_rank = allocation->job->generation.world_size;
    action->placement.world_size = job_slots;
    action->placement.home_ranks =
        allocation->homes->len > 0 ? g_array_copy(allocation->homes) : NULL;
    action->placement.gpus = allocation_gpu_ids(allocation, allocation->gpus->len);
}

/* Before a job that has never run is failed for a program that no host has, each host is tried. */
static bool is_probing(const struct job *job) {
    if (job->has_run || job->shortage == SHORTAGE_NONE)
        return false;
    FOR_EACH (struct allocation, allocation, job->allocations)
        if (allocation->unfit.message)
            return true;
    return false;
}

static bool is_idle(const struct host *host) {
    FOR_EACH (struct allocation, allocation, host->allocations)
        if (allocation->granted > 0)
            return false;
    return true;
}

/* A spare is told of the job by a request for no slots. The allocator too goes by name. */
static void engage_spares(struct core *core, struct job *job) {
    int missing = HOT_SPARES + (int)job->generation.members->len / HOSTS_PER_HOT_SPARE;
    FOR_EACH (struct allocation, allocation, job->allocations)
        missing -= allocation->is_engaged && allocation->granted == 0 &&
                   !allocation->unfit.message && !allocation->cooldown_until_ms &&
                   job_could_use(job, allocation->host);
    FOR_EACH_HOST (host, core) {
        if (missing <= 0)
            break;
        const struct allocation *allocation = allocation_find(job, host);
        if (is_idle(host) && !(allocation && allocation->is_engaged) && job_could_use(job, host)) {
            allocation_obtain(job, host)->must_ask = true;
            missing--;
        }
    }
}

void allocations_prepare(struct core *core, struct job *job) {
    if (job->policy.preloads && job->shortage == SHORTAGE_NONE && !core->grants_are_stale)
        engage_spares(core, job);
    bool probes = is_probing(job);
    if (probes) {
        FOR_EACH_HOST (host, core)
            if (job_could_use(job, host))
                allocation_obtain(job, host);
    }
    int job_slots = 0;
    if (job->is_in_place) {
        home_ranks_grant(job);
        FOR_EACH (struct allocation, allocation, job->allocations)
            job_slots += allocation->granted;
    }
    bool may_warm = in_place_may_warm(core, job);
    FOR_EACH (struct allocation, allocation, job->allocations) {
        if (allocation->unfit.message && core_due(core, allocation->unfit_until_ms)) {
            allocation_retry(allocation);
            core_reallocate(core);
        }
        bool is_probed =
            probes && !allocation->unfit.message && job_could_use(job, allocation->host);
        bool warms =
            may_warm && allocation->granted > (allocation->member ? allocation->member->size : 0);
        ask(core, allocation, is_probed ? 1 : allocation_slots_to_ask(allocation), warms,
            job_slots);
    }
}

/* Each try may shrink a --preemptible job for nothing, so they grow rarer. */
static int64_t retry_delay(const struct allocation *allocation) {
    return SPAWN_RETRY_MS << MIN(allocation->unfit_streak, allocation->unfit.is_transient ? 3 : 6);
}

static void take_spawn_error(struct core *core, struct allocation *allocation,
                             const struct spawn_error *error) {
    allocation->unfit = *error;
    allocation->unfit.message = g_strdup(error->message);
    /* A program that the job has run is more likely being replaced than gone for good. */
    bool may_mend = error->is_transient || allocation->job->has_run;
    allocation->unfit_until_ms = may_mend ? core->now_ms + retry_delay(allocation) : NEVER;
    allocation->ready = 0;
    bool has_ranks = allocation->job->has_run && allocation_busy_member(allocation);
    if (allocation->unfit_streak++ == 0)
        core_tell(core, allocation->job, "host_unfit", "host %s %s: %s", allocation->host->name,
                  has_ranks ? "can start no more ranks" : "sits out", error->message);
    core_reallocate(core);
}

/* Hosts end their imports at different moments. Rather than start small and reset at once, the job
 * gives the others as long again as the first one took. */
static void wait_for_other_imports(struct core *core, const struct allocation *first) {
    const struct job *job = first->job;
    FOR_EACH (struct allocation, allocation, job->allocations)
        if (allocation->ready > 0)
            return;
    int64_t until_ms = core->now_ms + MAX(core->now_ms - first->asked_ms, 0);
    FOR_EACH (struct allocation, allocation, job->allocations)
        allocation->asked_ms = until_ms;
}

void allocation_take_report(struct core *core, struct allocation *allocation,
                            const struct job_report *report) {
    /* A job that is short has slots only for its survivors. */
    if (allocation->job->shortage && allocation->granted > 0 && report->warm < allocation->warm)
        core_reallocate(core);
    allocation->warm = report->warm;
    home_ranks_take_report(allocation, report);
    kept_size_take_report(core, allocation->job, report);
    if (report->is_in_place && !allocation->job->is_in_place) {
        allocation->job->is_in_place = true;
        FOR_EACH (struct allocation, other, allocation->job->allocations)
            other->must_ask = other->is_engaged;
    }
    if (report->prepare_serial == allocation->serial && !allocation->unfit.message) {
        if (allocation->job->policy.preloads && allocation->job->generation.number < 0 &&
            report->ready > 0)
            wait_for_other_imports(core, allocation);
        allocation->ready = MIN(report->ready, allocation->asked);
        if (allocation->ready > 0)
            allocation->unfit_streak = 0;
        if (report->spawn_error.message)
            take_spawn_error(core, allocation, &report->spawn_error);
    }
    if (allocation->member && report->generation == allocation->job->generation.number)
        member_take_report(core, allocation->member, report);
    if (allocation->unfit.message && allocation->job->phase != PHASE_RUNNING &&
        allocation->granted > allocation_survivors_left(allocation))
        core_reallocate(core);
    core_reconsider(core);
}
