#include "coordinator/core/lifecycle/reports.h"

#include "common/duration.h"
#include "common/each.h"
#include "coordinator/core/cache/holdings.h"
#include "coordinator/core/health/blame.h"
#include "coordinator/core/health/watchdog.h"
#include "coordinator/core/lifecycle/kept_size.h"
#include "coordinator/core/lifecycle/orders.h"
#include "coordinator/core/model/action.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/event.h"
#include "coordinator/core/model/failure.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/rank.h"
#include "coordinator/core/model/report.h"
#include "coordinator/core/model/state.h"
#include "coordinator/core/schedule/gpus.h"
#include "coordinator/core/schedule/home_ranks.h"

#define SPAWN_RETRY_MS (10 * SECOND_MS)
#define IMPORT_PLAN_MAX_BYTES (256 << 10)

static void take_rank(struct core *core, struct rank *rank, const struct rank *news) {
    if (rank->state >= RANK_EXITED)
        return;
    g_free(rank->progress);
    *rank = *news;
    rank->progress = g_memdup2(news->progress, sizeof *news->progress);
    rank->message = g_strdup(news->message);
    rank->gpus = NULL;
    if (rank->state == RANK_EXITED)
        rank->exit_order = ++core->exits_heard;
    if (rank_has_finished(rank))
        core_reallocate(core); /* Slots held for growth are of no use now. */
}

/* A process that stays keeps its GPUs, whichever local rank it is given. */
static void take_gpus(struct core *core, struct node *node, size_t local_rank,
                      const struct rank *news) {
    size_t each = node->allocation->job->policy.gpus_per_rank;
    char **own = node->gpus + local_rank * each;
    for (size_t i = 0; i < each && news->gpu_count == each; i++) {
        if (g_str_equal(own[i], news->gpus[i]))
            continue;
        own[i] = (char *)g_intern_string(news->gpus[i]);
        if (!allocation_is_granted_gpu(node->allocation, own[i]))
            core_reallocate(core);
    }
}

static void node_take_report(struct core *core, struct node *node,
                             const struct job_report *report) {
    struct job *job = node->allocation->job;
    if (node->node_rank == 0 && report->store_port)
        job->generation.store_port = report->store_port;
    if (report->saw_write)
        job->generation.write_watch = WRITE_SEEN;
    if (node->state != NODE_RUNNING)
        return;
    node->was_seen_running |= report->has_processes;
    node->is_quiet = report->is_quiet;
    node->query_serial = report->query_serial;
    if (report->awaits_rejoin)
        node->rejoining_ms = core->now_ms;
    for (size_t i = 0; i < MIN(report->rank_count, (size_t)node->size); i++) {
        if (node->ranks[i].state == RANK_STARTING)
            take_gpus(core, node, i, &report->ranks[i]);
        take_rank(core, &node->ranks[i], &report->ranks[i]);
        job->has_run |= node->ranks[i].state == RANK_RUNNING || node->ranks[i].state == RANK_EXITED;
    }
    node_sum_up(node);
    if (report->has_processes)
        return;
    node->state = NODE_STOPPED;
    if (node->size > node->allocation->granted)
        core_reallocate(core);
}

/* Each try may shrink a --preemptible job for nothing, so they grow rarer. */
static int64_t retry_delay(const struct allocation *allocation) {
    return SPAWN_RETRY_MS << MIN(allocation->spawn_error_streak,
                                 allocation->spawn_error.is_transient ? 3 : 6);
}

static void take_spawn_error(struct core *core, struct allocation *allocation,
                             const struct spawn_error *error) {
    allocation->spawn_error = *error;
    allocation->spawn_error.message = g_strdup(error->message);
    /* A program that the job has run is more likely being replaced than gone for good. */
    bool may_recover = error->is_transient || allocation->job->has_run;
    allocation->spawn_retry_ms = may_recover ? core->now_ms + retry_delay(allocation) : NEVER;
    allocation->ready = 0;
    bool has_ranks = allocation->job->has_run && allocation_busy_node(allocation);
    if (allocation->spawn_error_streak++ == 0)
        core_add_event(core, allocation->job, EVENT_HOST_UNFIT, "host %s %s: %s",
                       allocation->host->name,
                       has_ranks ? "can start no more ranks" : "is excluded", error->message);
    core_reallocate(core);
}

void allocation_take_report(struct core *core, struct allocation *allocation,
                            const struct job_report *report) {
    /* A job that is short has slots only for its survivors. */
    if (allocation->job->shortage && allocation->granted > 0 && report->warm < allocation->warm)
        core_reallocate(core);
    allocation->warm = report->warm;
    allocation->awaits_code = report->awaits_code;
    home_ranks_take_report(allocation, report);
    kept_size_take_report(core, allocation->job, report);
    holdings_take_report(core, allocation, report->cache);
    if (report->is_in_place && !allocation->job->is_in_place) {
        allocation->job->is_in_place = true;
        FOR_EACH (struct allocation, other, allocation->job->allocations)
            other->must_ask = other->is_known_to_agent;
    }
    if (report->prepare_serial == allocation->serial)
        allocation->is_importing = report->is_warming;
    if (report->prepare_serial == allocation->serial && !allocation->spawn_error.message) {
        allocation->ready = MIN(report->ready, allocation->asked);
        if (allocation->ready > 0)
            allocation->spawn_error_streak = 0;
        if (report->spawn_error.message)
            take_spawn_error(core, allocation, &report->spawn_error);
    }
    if (allocation->node && report->generation == allocation->job->generation.number)
        node_take_report(core, allocation->node, report);
    if (allocation->spawn_error.message && allocation->job->phase != PHASE_RUNNING &&
        allocation->granted > allocation_survivors_left(allocation))
        core_reallocate(core);
    core_request_round(core);
}

void core_job_report(struct core *core, struct host *host, const struct job_report *report) {
    const struct job *job = core_find_job(core, report->job);
    struct allocation *allocation = job ? allocation_find(job, host) : NULL;
    if (allocation && allocation->is_known_to_agent)
        allocation_take_report(core, allocation, report);
}

void core_import_plan(struct core *core, const struct host *host, uint64_t key, const void *plan,
                      size_t size) {
    struct job *job = core_find_job(core, key);
    const struct allocation *allocation = job ? allocation_find(job, host) : NULL;
    if (!allocation || !allocation->node || job->outcome || job->policy.preload == PRELOAD_NONE ||
        size == 0 || size > IMPORT_PLAN_MAX_BYTES)
        return;
    g_autoptr(GBytes) latest = g_bytes_new(plan, size);
    if (job->import_plan && g_bytes_equal(job->import_plan, latest))
        return;
    g_bytes_unref(job->import_plan);
    job->import_plan = g_steal_pointer(&latest);
    job->plan_serial++;
    core_request_round(core);
}

void node_resume(struct core *core, struct node *node, const struct job_report *report) {
    struct job *job = node->allocation->job;
    if (node->state != NODE_RUNNING)
        return;
    if (job->phase == PHASE_STOPPING && !report) {
        node->state = NODE_STOPPED; /* Its agent has nothing of the job, and would not answer. */
        return;
    }
    if (job->phase == PHASE_STOPPING) {
        node->kill_serial = 0;
        node_stop(core, node);
        return;
    }
    if (node->node_rank == 0 && job->generation.write_watch == WRITE_WATCHED)
        job->generation.write_watch = WRITE_UNWATCHED; /* So that it is asked for again. */
    if (report->generation != job->generation.number) {
        if (node->node_rank == 0 || job->generation.store_port)
            node_start(core, node);
        else
            node->state = NODE_PLACED;
        return;
    }
    if (job->generation.invitation)
        node_invite(core, node);
    if (job->generation.query_serial)
        node_query_ranks(core, node);
}

bool core_job_output(struct core *core, struct host *host, uint64_t sequence, uint64_t job,
                     int generation, int rank) {
    if (sequence <= host->output_taken)
        return false;
    host->output_taken = sequence;
    struct job *writer = core_find_job(core, job);
    if (writer && generation == writer->generation.number && rank >= 0)
        writer->generation.last_output_ms = core->now_ms;
    return true;
}

void core_output_was_held(struct core *core, const struct host *host) {
    FOR_EACH (struct allocation, allocation, host->allocations)
        if (allocation_busy_node(allocation) && allocation->job->generation.last_output_ms < NEVER)
            allocation->job->generation.last_output_ms = core->now_ms;
}
