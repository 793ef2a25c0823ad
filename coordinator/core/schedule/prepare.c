#include "coordinator/core/schedule/prepare.h"

#include "common/duration.h"
#include "common/each.h"
#include "coordinator/core/model/action.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/rank.h"
#include "coordinator/core/model/state.h"
#include "coordinator/core/schedule/fit.h"
#include "coordinator/core/schedule/gpus.h"
#include "coordinator/core/schedule/home_ranks.h"
#include "coordinator/core/schedule/placement.h"
#include "coordinator/core/schedule/topology/domains.h"

/* This many spares import ahead, and one more for so many of the job's hosts. */
#define HOT_SPARES 2
#define HOSTS_PER_HOT_SPARE 32
/* Newcomers wait for the survivors' first step, so as not to slow it, but no longer than this. */
#define RESUME_WAIT_MS (2 * SECOND_MS)

static bool may_be_spare(const struct allocation *allocation) {
    return allocation->granted == 0 && !allocation->spawn_error.message &&
           !allocation->cooldown_until_ms && !allocation->unreachable &&
           host_is_idle(allocation->host) && job_could_use(allocation->job, allocation->host);
}

/* A host that has run the job's ranks has a plan of its own. */
static bool lacks_plan(const struct allocation *allocation) {
    return allocation->plan_serial != allocation->job->plan_serial &&
           (allocation_slots_to_ask(allocation) > 0 || allocation->is_spare) &&
           !(allocation->node && allocation->node->is_survivor);
}

static void ask(struct core *core, struct allocation *allocation, int slots, bool warms,
                int job_slots) {
    if (slots > allocation->asked)
        allocation->asked_ms = core->now_ms;
    allocation->is_known_to_agent = true;
    allocation->must_ask = false;
    allocation->asked = slots;
    allocation->ready = MIN(allocation->ready, slots);
    struct action *action =
        core_add_action(core, ACTION_PREPARE, allocation->host, allocation->job);
    action->serial = allocation->serial = ++core->serial;
    action->slots = slots;
    action->in_place = allocation->job->is_in_place;
    action->warms = allocation->warms = warms;
    allocation->may_be_warming |= warms;
    action->placement.is_in_home_order = allocation->job->keeps_home_ranks;
    allocation->told = allocation->job->is_in_place
                           ? (struct forecast){allocation->job->generation.world_size, job_slots}
                           : allocation->forecast;
    action->placement.first_rank = allocation->told.first_rank;
    action->placement.world_size = allocation->told.world_size;
    action->is_spare = allocation->is_spare = may_be_spare(allocation);
    if (lacks_plan(allocation)) {
        action->import_plan = g_bytes_ref(allocation->job->import_plan);
        allocation->plan_serial = allocation->job->plan_serial;
    }
    allocation->is_importing |= job_has_imports(allocation->job);
    action->placement.home_ranks =
        allocation->home_ranks->len > 0 ? g_array_copy(allocation->home_ranks) : NULL;
    action->placement.gpus = allocation_gpu_ids(allocation, allocation->gpus->len);
}

/* Before a job that has never run is failed for a program that no host has, each host is tried. */
static bool is_probing(const struct job *job) {
    if (job->has_run || job->shortage == SHORTAGE_NONE)
        return false;
    FOR_EACH (struct allocation, allocation, job->allocations)
        if (allocation->spawn_error.message)
            return true;
    return false;
}

static bool is_unaware(const struct job *job, const struct host *host, const void *unused) {
    const struct allocation *allocation = allocation_find(job, host);
    return !allocation || !allocation->is_known_to_agent;
}

/* A spare is told of the job by a request for no slots. They are those that the allocator would
 * take next. */
static void prepare_spares(struct core *core, struct job *job) {
    job->may_lack_spares = false;
    int missing = HOT_SPARES + (int)job->generation.nodes->len / HOSTS_PER_HOT_SPARE;
    FOR_EACH (struct allocation, allocation, job->allocations)
        missing -= allocation->is_known_to_agent && may_be_spare(allocation);
    g_autoptr(GPtrArray) spares = domains_find_spares(core, job, missing, is_unaware, NULL);
    FOR_EACH (struct host, host, spares)
        allocation_obtain(job, host)->must_ask = true;
}

static bool may_warm_newcomers(struct core *core, const struct job *job) {
    const struct generation *generation = &job->generation;
    if (!job->is_in_place || job->phase != PHASE_RUNNING || !home_ranks_are_settled(job))
        return false;
    FOR_EACH (struct node, node, generation->nodes)
        for (int i = 0; i < node->size; i++)
            if (!node->ranks[i].has_resumed)
                return core_due(core, generation->started_ms + RESUME_WAIT_MS);
    return true;
}

/* Hosts tend to come one by one, so the rest hear of new ranks only once the reset is due. */
static void keep_imports_current(struct job *job, bool will_change) {
    bool tells_forecast = job->phase == PHASE_RUNNING && !job->is_in_place &&
                          (!will_change || job->generation.warm_wait.is_on);
    FOR_EACH (struct allocation, allocation, job->allocations) {
        if (!allocation->is_known_to_agent && !allocation->must_ask)
            continue;
        bool was_spare = allocation->is_spare;
        allocation->is_spare = may_be_spare(allocation);
        bool is_misled = allocation->told.first_rank != allocation->forecast.first_rank ||
                         allocation->told.world_size != allocation->forecast.world_size;
        allocation->must_ask |=
            allocation->is_spare != was_spare || lacks_plan(allocation) ||
            (tells_forecast && is_misled && (allocation->granted > 0 || allocation->is_spare));
    }
}

void allocations_prepare(struct core *core, struct job *job) {
    if (job_has_imports(job) && job->may_lack_spares && job->shortage == SHORTAGE_NONE &&
        !core->grants_are_stale)
        prepare_spares(core, job);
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
    bool lacks_forecast = !job->is_in_place && !job_has_imports(job);
    if (job_has_imports(job))
        keep_imports_current(job, !job->is_in_place && generation_forecast(job));
    bool may_warm = may_warm_newcomers(core, job);
    FOR_EACH (struct allocation, allocation, job->allocations) {
        if (allocation->spawn_error.message && core_due(core, allocation->spawn_retry_ms)) {
            allocation_retry(allocation);
            core_reallocate(core);
        }
        bool is_probed =
            probes && !allocation->spawn_error.message && job_could_use(job, allocation->host);
        bool warms =
            may_warm && allocation->granted > (allocation->node ? allocation->node->size : 0);
        int slots = is_probed ? 1 : allocation_slots_to_ask(allocation);
        if ((slots == allocation->asked && warms == allocation->warms && !allocation->must_ask) ||
            allocation->host->link != LINK_UP)
            continue;
        /* Most rounds ask nobody, and are spared it. */
        if (lacks_forecast)
            generation_forecast(job);
        lacks_forecast = false;
        ask(core, allocation, slots, warms, job_slots);
    }
}
