#include "coordinator/core/lifecycle/stopping.h"

#include "common/duration.h"
#include "common/each.h"
#include "common/text.h"
#include "coordinator/core/health/blame.h"
#include "coordinator/core/health/penalties.h"
#include "coordinator/core/lifecycle/orders.h"
#include "coordinator/core/lifecycle/waiting.h"
#include "coordinator/core/links/bad_links.h"
#include "coordinator/core/model/action.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/event.h"
#include "coordinator/core/model/failure.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/rank.h"
#include "coordinator/core/model/state.h"
#include "coordinator/core/progress/goodput.h"

/* Freeing a large process takes seconds. One that needs longer is stuck in a driver. */
#define KILL_WAIT_MS (10 * SECOND_MS)
/* This far into that wait, an agent is asked to show that it has had the order. */
#define CONFIRM_AFTER_MS SECOND_MS
/* The other nodes are asked only if one of these is writing, so large resets are no slower. */
#define NODES_ASKED_FIRST 32
#define ANSWER_WAIT_MS (2 * SECOND_MS)

/* Rank 0's host is told even if its own ranks are gone, because it still serves the store. */
static void stop_nodes(struct core *core, struct job *job) {
    FOR_EACH (struct node, node, job->generation.nodes)
        if (node->state == NODE_RUNNING ||
            (node->node_rank == 0 && node->is_survivor && node->allocation))
            node_stop(core, node);
}

/* For the ranks that are told to stop. The root cause is chosen when they have. */
static char *provisional_reason(const struct job *job) {
    struct failure failure = blame_generation(&job->generation, job->policy.fatal_exit_code);
    char *summary = g_strdup(failure.summary ?: "a rank or a host failed");
    failure_clear(&failure);
    return summary;
}

static void ask_of_writes(struct core *core, struct generation *generation, guint count) {
    struct write_wait *wait = &generation->write_wait;
    for (; wait->nodes_asked < MIN(count, generation->nodes->len); wait->nodes_asked++) {
        struct node *node = generation->nodes->pdata[wait->nodes_asked];
        if (node->state == NODE_RUNNING)
            node_ask_of_writes(core, node);
    }
}

/* Whether all ranks are at work or have finished, so that a save can still come to an end. */
static bool is_undisturbed(const struct job *job, int *ret_finished) {
    *ret_finished = 0;
    FOR_EACH (struct node, node, job->generation.nodes) {
        const struct rank_summary *ranks = &node->summary;
        if (ranks->running + ranks->finished < node->size || node_evidence(node) != EVIDENCE_NONE ||
            (node->state == NODE_RUNNING ? node->allocation->host->link != LINK_UP
                                         : ranks->running > 0))
            return false;
        *ret_finished += ranks->finished;
    }
    return !job->outcome && *ret_finished < job->generation.world_size;
}

/* Half of the time to a host's deadline is left for the notice. */
static int64_t write_wait_end(const struct job *job) {
    int64_t began_ms = job->generation.write_wait.began_ms;
    int64_t left_ms = generation_deadline(&job->generation) - began_ms;
    return began_ms + MIN(job->policy.grace_ms, left_ms / 2);
}

/* A planned stop tells no rank while one is writing a checkpoint, because a sharded save needs them
 * all. Ranks that recover in place have been invited, and leave at a step of their own choice.
 * Returns whether the stop has to wait. */
static bool write_wait_begin(struct core *core, struct job *job) {
    struct generation *generation = &job->generation;
    struct write_wait *wait = &generation->write_wait;
    *wait = (struct write_wait){.began_ms = core->now_ms};
    if (job->is_in_place || generation->is_wrong_size ||
        !is_undisturbed(job, &wait->ranks_finished) || write_wait_end(job) <= core->now_ms)
        return false;
    wait->serial = ++core->serial;
    ask_of_writes(core, generation, NODES_ASKED_FIRST);
    return true;
}

static bool write_wait_goes_on(struct core *core, struct job *job) {
    struct generation *generation = &job->generation;
    const struct write_wait *wait = &generation->write_wait;
    int finished;
    if (!is_undisturbed(job, &finished) || core_due(core, write_wait_end(job)))
        return false;
    bool is_writing = false, is_unanswered = false;
    for (guint i = 0; i < wait->nodes_asked; i++) {
        const struct node *node = generation->nodes->pdata[i];
        if (node->state != NODE_RUNNING || node->query_serial == wait->serial)
            continue;
        is_unanswered = true;
        is_writing |= node->rejoining_ms >= wait->began_ms;
    }
    if (is_writing) {
        generation->stop_began_ms = core->now_ms;
        ask_of_writes(core, generation, G_MAXUINT);
    }
    /* Once a rank has finished the rest are about to, and the job need not run again. */
    return is_writing || finished > wait->ranks_finished ||
           (is_unanswered && !core_due(core, generation->stop_began_ms + ANSWER_WAIT_MS));
}

/* The ranks' grace runs from `from_ms`. */
static void set_kill_times(struct core *core, struct job *job, int64_t from_ms) {
    struct generation *generation = &job->generation;
    int64_t end_ms = MIN(from_ms + job->policy.grace_ms, generation_deadline(generation));
    generation->kill_ms = generation->write_kill_ms = MAX(core->now_ms, end_ms);
    if (!generation->stop_is_planned && !job->policy.grace_holds_after_failure)
        generation->kill_ms = MIN(generation->kill_ms, from_ms + FAILURE_GRACE_MS);
}

static void tell_ranks(struct core *core, struct job *job) {
    job->generation.write_wait.serial = 0;
    set_kill_times(core, job, core->now_ms);
    stop_nodes(core, job);
}

void stop_begin(struct core *core, struct job *job, bool is_planned, const char *reason) {
    struct generation *generation = &job->generation;
    if (job->has_run)
        generation_announce(core, job);
    job->phase = PHASE_STOPPING;
    generation->stop_began_ms = MIN(core->now_ms, generation->first_error_ms);
    generation->stop_is_planned = is_planned;
    FOR_EACH (struct node, node, generation->nodes) {
        if (node_is_silent(node) && !node->loss)
            node->loss = g_strdup(node->allocation->host->loss);
        if (node->state == NODE_PLACED)
            node->state = NODE_STOPPED;
        generation->stop_began_unasked |= is_planned && node->summary.had_notice;
    }
    generation->stop_reason = g_strdup(reason) ?: provisional_reason(job);
    /* The wait is not in the journal. A coordinator that restarts during it goes by these times. */
    if (is_planned && write_wait_begin(core, job))
        set_kill_times(core, job, core->now_ms + job->policy.grace_ms);
    else
        tell_ranks(core, job);
    /* Whether the allocator must look again can wait until the ranks have gone. */
    core_request_round(core);
}

void stop_for_outcome(struct core *core, struct job *job) {
    if (job->outcome && job->phase == PHASE_RUNNING)
        stop_begin(core, job, true, job->outcome_detail);
}

void stop_kill_by(struct core *core, struct job *job, int64_t kill_ms) {
    struct generation *generation = &job->generation;
    if (generation->write_wait.serial)
        tell_ranks(core, job);
    kill_ms = MAX(kill_ms, core->now_ms);
    if (kill_ms >= MAX(generation->kill_ms, generation->write_kill_ms))
        return;
    generation->kill_ms = MIN(generation->kill_ms, kill_ms);
    generation->write_kill_ms = kill_ms;
    stop_nodes(core, job);
}

static void abandon_stuck_node(struct core *core, struct node *node) {
    struct host *host = node->allocation->host;
    core_add_event(core, node->allocation->job, EVENT_HOST_UNHEALTHY,
                   "host %s is unhealthy: a process has outlived SIGKILL by %s", host->name,
                   duration_format(KILL_WAIT_MS).text);
    node->state = NODE_STOPPED;
    host->is_stuck = true;
    host_evict(core, host, node->allocation->job->key);
    allocation_clear_agent_state(node->allocation);
}

/* The wait counts only once the agent has answered a query that was sent behind the order to kill.
 * One that was frozen or out of reach may not have had the order, and its ranks may be training. */
static bool is_stuck(struct core *core, struct node *node) {
    struct job *job = node->allocation->job;
    if (!core_due(core, job->generation.kill_ms + CONFIRM_AFTER_MS))
        return false;
    if (!node->kill_serial) {
        node->kill_serial = ++core->serial;
        node->kill_confirmed_ms = NEVER;
        node_stop(core, node);
        core_add_action(core, ACTION_QUERY_RANKS, node->allocation->host, job)->serial =
            node->kill_serial;
    }
    if (node->query_serial != node->kill_serial)
        return false;
    /* Waking often is how a stall of our own gets noticed, with the agent's news unread. */
    core_due(core, core->now_ms + SECOND_MS);
    node->kill_confirmed_ms = MIN(node->kill_confirmed_ms, core->now_ms);
    int64_t due_ms =
        MAX(node->kill_confirmed_ms - CONFIRM_AFTER_MS, node->rejoining_ms) + KILL_WAIT_MS;
    return host_is_in_touch(core, node->allocation->host) &&
           core_due(core, MAX(due_ms, core->timeouts_resume_ms));
}

/* One node known to have stopped is enough: without it, no collective can complete. */
static bool has_stopped(struct core *core, struct job *job) {
    struct generation *generation = &job->generation;
    bool is_fenced = false, is_awaited = false;
    FOR_EACH (struct node, node, generation->nodes) {
        if (node_is_silent(node) || node->is_unknown)
            continue;
        if (node->state != NODE_STOPPED && is_stuck(core, node))
            abandon_stuck_node(core, node);
        is_awaited |= node->state != NODE_STOPPED;
        is_fenced = true;
    }
    if (is_awaited)
        return false;
    generation->is_unreachable = !is_fenced;
    return is_fenced || job->outcome || core_due(core, generation_lease_end(core, generation));
}

static void mark_silent_nodes_stopped(struct generation *generation) {
    FOR_EACH (struct node, node, generation->nodes) {
        if (!node_is_silent(node))
            continue;
        /* A host that said it was going may vanish before its ranks have stopped. */
        if (!node->loss && !node->allocation->host->shutdown_reason)
            node->loss = g_strdup(node->allocation->host->loss);
        node->state = NODE_STOPPED;
        node->is_survivor = false;
    }
}

static bool all_ranks_finished(const struct generation *generation) {
    FOR_EACH (struct node, node, generation->nodes)
        if (node->summary.finished < node->size)
            return false;
    return true;
}

/* An agent that is out of reach stops its own ranks when its host must go, and says why later. */
static void attribute_to_shutdown(struct generation *generation) {
    const struct node *shutting_down = NULL;
    FOR_EACH (struct node, node, generation->nodes) {
        if (node_evidence(node) > EVIDENCE_VICTIM)
            return;
        if (node->allocation && node->allocation->host->shutdown_reason)
            shutting_down = node;
    }
    if (!shutting_down || generation->stop_is_planned)
        return;
    generation->stop_is_planned = true;
    g_free(generation->stop_reason);
    generation->stop_reason = g_strdup_printf("host %s %s", shutting_down->host,
                                              shutting_down->allocation->host->shutdown_reason);
}

static bool has_survivor(const struct generation *generation) {
    FOR_EACH (struct node, node, generation->nodes) {
        const struct allocation *allocation = node->allocation;
        if (!allocation || !node->is_survivor || allocation->cooldown_until_ms ||
            allocation->unreachable || !allocation->host->is_listed)
            continue;
        for (int i = 0; i < node->size; i++)
            if (node->ranks[i].is_alive)
                return true;
    }
    return false;
}

/* The slots that it gave up may come back host by host. */
static void note_what_is_owed(struct job *job) {
    if (job->generation.yields_to)
        job->owed_size = MAX(job->owed_size, job->generation.world_size);
    int ready = 0;
    FOR_EACH (struct allocation, allocation, job->allocations)
        ready += allocation_ready_slots(allocation);
    job->is_owed_growth = job->generation.yields_to || ready < job->owed_size;
    if (!job->is_owed_growth)
        job->owed_size = 0;
}

static void account_for_stop(struct core *core, struct job *job) {
    struct generation *generation = &job->generation;
    if (all_ranks_finished(generation)) {
        job_succeed(core, job);
        return;
    }
    attribute_to_shutdown(generation);
    if (!generation->stop_is_planned)
        bad_links_explain_failure(job);
    struct failure failure = blame_generation(generation, job->policy.fatal_exit_code);
    bool is_for_another = failure.kind == FAILURE_NONE && generation->stop_is_free;
    bool is_free = is_for_another || failure.kind == FAILURE_SPAWN;
    if (is_for_another)
        note_what_is_owed(job);
    else
        job->owed_size = 0;
    if (failure.summary)
        text_replace(&generation->stop_reason, failure.summary);
    if (job->has_run) {
        job->reset_began_ms = generation->stop_began_ms;
        goodput_note_reset(job, &failure);
        job->previous_size = generation->world_size;
        text_replace(&job->reset_reason, generation->stop_reason);
    }
    int exit_code = failure_exit_code(&failure);
    if (failure.kind != FAILURE_NONE) {
        penalties_apply(core, job, &failure);
        bad_links_note_failure(core, job);
    }
    if (is_free || job->outcome)
        return;
    if (job->policy.needs_survivor && !has_survivor(generation))
        job_conclude(core, job, OUTCOME_FAILED, exit_code,
                     "%s; no rank is left that has the job's state", generation->stop_reason);
    else if (job->resets >= job->policy.reset_limit)
        job_fail_at_limit(core, job, exit_code,
                          (struct job_limit){JOB_LIMIT_RESET_LIMIT, job->policy.reset_limit,
                                             job->resets, generation->stop_reason});
    else
        job->resets++;
}

void stopping_advance(struct core *core, struct job *job) {
    struct generation *generation = &job->generation;
    if (generation->write_wait.serial && write_wait_goes_on(core, job))
        return;
    stop_kill_by(core, job, generation_deadline(generation));
    if (!has_stopped(core, job))
        return;
    mark_silent_nodes_stopped(generation);
    generation->is_unreachable = false;
    job->phase = PHASE_WAITING;
    job->settling_since_ms = NEVER;
    if (generation->stop_is_planned)
        stop_nodes(core, job);
    if (!job->outcome)
        account_for_stop(core, job);
    core_reallocate(core);
}
