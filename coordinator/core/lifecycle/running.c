#include "coordinator/core/lifecycle/running.h"

#include "common/duration.h"
#include "common/each.h"
#include "coordinator/core/health/blame.h"
#include "coordinator/core/health/damping.h"
#include "coordinator/core/health/penalties.h"
#include "coordinator/core/health/retries.h"
#include "coordinator/core/health/steps/timeouts.h"
#include "coordinator/core/health/watchdog.h"
#include "coordinator/core/lifecycle/explain.h"
#include "coordinator/core/lifecycle/in_place.h"
#include "coordinator/core/lifecycle/orders.h"
#include "coordinator/core/lifecycle/stopping.h"
#include "coordinator/core/lifecycle/waiting.h"
#include "coordinator/core/model/action.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/event.h"
#include "coordinator/core/model/failure.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/rank.h"
#include "coordinator/core/model/state.h"
#include "coordinator/core/schedule/size.h"
#include "coordinator/core/schedule/warm_wait.h"

/* From a plain error, or its traceback, the other ranks get this long to show theirs. */
#define ERROR_WINDOW_MS 250
/* And this long while all that is known is that some peer went away. */
#define VICTIMS_WINDOW_MS SECOND_MS
/* Ranks that fail as they start often leave it to one of them to say why. */
#define STARTUP_MS (5 * SECOND_MS)
/* Agents give up on spawning a rank within this time. Until then the rest are right to wait. */
#define SPAWN_WAIT_MS (2 * MINUTE_MS)

static void watch_writes(struct core *core, struct job *job) {
    const struct node *leader = job->generation.nodes->pdata[0];
    job->generation.write_watch = WRITE_WATCHED;
    if (leader->allocation)
        core_add_action(core, ACTION_WATCH_WRITES, leader->allocation->host, job);
}

/* What the ranks and hosts of a generation show, taken together. */
struct tally {
    int starting, running, finished;
    enum evidence evidence;
    int exit_took_ms;       /* The longest, of ranks with an error of their own. */
    int erring, unaffected; /* Nodes with such an error, and those that run on without any. */
    int silent, in_touch;
    const struct node *stopped_unasked;
};

static struct tally take_tally(const struct core *core, const struct generation *generation) {
    struct tally tally = {0};
    FOR_EACH (struct node, node, generation->nodes) {
        enum evidence evidence = node_evidence(node);
        tally.evidence = MAX(tally.evidence, evidence);
        tally.silent += node_is_silent(node);
        tally.in_touch += node->allocation && host_is_in_touch(core, node->allocation->host);
        const struct rank_summary *ranks = &node->summary;
        tally.starting += ranks->starting;
        tally.running += ranks->running;
        tally.finished += ranks->finished;
        tally.unaffected += evidence == EVIDENCE_NONE && ranks->starting + ranks->running > 0;
        if (evidence == EVIDENCE_OWN_ERROR) {
            tally.erring++;
            tally.exit_took_ms = MAX(tally.exit_took_ms, node->ranks[ranks->suspect].exit_took_ms);
        }
        /* A stop that comes before a rank was spawned leaves no exit to tell by. */
        if (ranks->had_notice || (node->state == NODE_STOPPED && ranks->starting > 0))
            tally.stopped_unasked = node;
    }
    return tally;
}

/* When nobody is in touch, the fault is as likely ours, and the ranks may well be training on.
 * Then they are left alone, and all get a time-out's time to come back once the first has. */
static bool silence_is_loss(struct core *core, struct job *job, const struct tally *tally) {
    struct generation *generation = &job->generation;
    if (tally->silent == 0) {
        if (generation->is_unreachable)
            core_add_event(core, job, EVENT_IN_TOUCH, "its hosts are back in touch");
        generation->is_unreachable = false;
        return false;
    }
    if (tally->in_touch == 0) {
        bool is_news = !generation->is_unreachable;
        generation->is_unreachable = true;
        generation->in_touch_ms = NEVER;
        if (is_news) {
            g_autofree char *why = explain_job(core, job);
            core_add_event(core, job, EVENT_CUT_OFF, "%s", why);
        }
        return core_due(core, generation_lease_end(core, generation));
    }
    generation->in_touch_ms = MIN(generation->in_touch_ms, core->now_ms);
    return !generation->is_unreachable ||
           core_due(core, generation->in_touch_ms + core->settings.host_timeout_ms);
}

/* The wait shows whether one host is to blame or the job, and whether some exit is fatal. A stop
 * notes the tracebacks that ranks have begun, so their slow exits need not be waited for. */
static int64_t error_window(const struct job *job, const struct tally *tally) {
    const struct generation *generation = &job->generation;
    if (tally->evidence == EVIDENCE_VICTIM)
        return VICTIMS_WINDOW_MS;
    if (job->policy.fatal_exit_code)
        return ERROR_WINDOW_MS;
    bool is_settled = tally->erring > 1 || (tally->erring == 1 && tally->unaffected == 0);
    return is_settled && generation->first_error_ms >= generation->started_ms + STARTUP_MS
               ? 0
               : ERROR_WINDOW_MS - tally->exit_took_ms;
}

static bool has_failed(struct core *core, struct job *job, const struct tally *tally) {
    if (silence_is_loss(core, job, tally) || tally->evidence > EVIDENCE_OWN_ERROR)
        return true;
    struct generation *generation = &job->generation;
    /* Ranks that accept an invitation, or that their own agent stops, upset the others. */
    if (tally->evidence <= (tally->stopped_unasked ? EVIDENCE_VICTIM : EVIDENCE_NONE))
        return false;
    generation->first_error_ms = MIN(generation->first_error_ms, core->now_ms);
    /* After a restart, the hosts that have yet to dial again may know where the peer went. */
    if (tally->evidence == EVIDENCE_VICTIM && tally->in_touch < (int)generation->nodes->len &&
        !core_due(core, core->timeouts_resume_ms))
        return false;
    return tally->starting + tally->running == 0 ||
           core_due(core, generation->first_error_ms + error_window(job, tally));
}

/* A process that is to take over a home rank cannot begin before its predecessor has gone. */
static bool spares_are_ready(const struct job *job) {
    FOR_EACH (struct allocation, allocation, job->allocations)
        if ((job->keeps_home_ranks ? allocation->ready : allocation_ready_slots(allocation)) <
            allocation->granted)
            return false;
    return true;
}

/* Once a rank has finished the rest are about to, so only a host that cannot wait stops them. */
static char *reason_to_shrink(const struct job *job, bool is_finishing) {
    const struct node *shrunk = NULL;
    FOR_EACH (struct node, node, job->generation.nodes) {
        const struct allocation *allocation = node->allocation;
        if (node->state == NODE_STOPPED || allocation->granted >= node->size)
            continue;
        if (is_finishing && !allocation->host->shutdown_reason &&
            host_deadline(allocation->host) == NEVER)
            continue;
        if (allocation->is_replaced && !spares_are_ready(job))
            continue;
        char *reason = explain_shrink(node);
        if (reason)
            return reason;
        shrunk = node;
    }
    if (shrunk && job->generation.yields_to)
        return g_strdup_printf("job %u needs some of its slots", job->generation.yields_to);
    return shrunk || (job->shortage && !is_finishing) ? g_strdup("it was scaled") : NULL;
}

static char *reason_to_grow(struct core *core, struct job *job) {
    /* No rank would survive the reset yet. */
    if (job->policy.needs_survivor && !job->is_in_place)
        return NULL;
    int ranks = 0;
    FOR_EACH (struct allocation, allocation, job->allocations)
        ranks += allocation_ready_slots(allocation);
    if (!job->policy.whole_hosts)
        ranks = job_units(job, allocation_ready_slots);
    if (ranks <= job->generation.world_size ||
        job_units(job, allocation_ready_slots) < job_min_units(job)) {
        job->settling_since_ms = NEVER;
        return NULL;
    }
    bool has_settled = job_has_settled(core, job);
    if (!core_due(core, damping_ends_ms(job)) || penalties_delay_growth(job))
        return NULL;
    if (job->policy.grow == GROW_AFTER_WRITE && job->generation.write_watch != WRITE_SEEN) {
        if (job->generation.write_watch == WRITE_UNWATCHED && !warm_wait_holds_growth(core, job))
            watch_writes(core, job);
        return NULL;
    }
    if (!has_settled || (job->policy.grow == GROW_NOW && warm_wait_holds_growth(core, job)))
        return NULL;
    return explain_growth(job);
}

/* Ranks that have agreed to leave do so at about the same time, and need not be aborted. */
static bool waits_for_the_rest(struct core *core, struct job *job, const struct tally *tally) {
    struct generation *generation = &job->generation;
    generation->first_error_ms = MIN(generation->first_error_ms, core->now_ms);
    return tally->running > 0 && !core_due(core, generation->first_error_ms + ERROR_WINDOW_MS);
}

static char *reason_to_reset(struct core *core, struct job *job, const struct tally *tally) {
    const struct generation *generation = &job->generation;
    if (generation->is_wrong_size)
        return g_strdup("its state is for another size");
    if (tally->stopped_unasked && generation->invitation && waits_for_the_rest(core, job, tally))
        return NULL;
    if (tally->stopped_unasked)
        return g_strdup(generation->invitation)
                   ?: explain_shrink(tally->stopped_unasked)
                   ?: g_strdup(generation->signals_sent ? "ranks exited after 'muster signal'" : NULL)
                   ?: g_strdup_printf("host %s stopped its ranks", tally->stopped_unasked->host);
    if (tally->evidence != EVIDENCE_NONE || generation->is_unreachable)
        return NULL;
    g_autofree char *reason = reason_to_shrink(job, tally->finished > 0);
    if (reason && tally->finished == 0 && warm_wait_holds_shrink(core, job))
        return NULL;
    bool can_wait = !reason;
    if (!reason && tally->finished == 0)
        reason = reason_to_grow(core, job);
    if (reason)
        job->generation.stop_is_free = can_wait ? job->is_owed_growth : generation->yields_to != 0;
    if (reason && job->is_in_place && !in_place_invite(core, job, reason, can_wait))
        return NULL;
    return g_steal_pointer(&reason);
}

void running_advance(struct core *core, struct job *job) {
    struct generation *generation = &job->generation;
    struct tally tally = take_tally(core, generation);
    if (tally.finished == generation->world_size) {
        generation_announce(core, job);
        job_succeed(core, job);
        stop_for_outcome(core, job);
        return;
    }
    if (tally.evidence == EVIDENCE_VICTIM)
        timeouts_find_cause(core, job);
    if (has_failed(core, job, &tally) && !retries_await_peers(core, job)) {
        stop_begin(core, job, false, NULL);
        return;
    }
    /* The wait goes on only for as long as the reset is wanted. */
    generation->warm_wait.is_on = false;
    g_autofree char *reason = reason_to_reset(core, job, &tally);
    if (!generation->warm_wait.is_on)
        generation->warm_wait.began_ms = NEVER;
    if (reason) {
        stop_begin(core, job, true, reason);
        return;
    }
    FOR_EACH (struct node, node, generation->nodes) {
        if (node->state != NODE_PLACED || !generation->store_port)
            continue;
        node_start(core, node);
        if (generation->warm_wait.is_on)
            core_request_round(core); /* Its host's deadline counts from now on. */
    }
    if (tally.starting == 0)
        generation_announce(core, job);
    if (tally.evidence == EVIDENCE_NONE && !tally.stopped_unasked &&
        (tally.starting == 0 || core_due(core, generation->started_ms + SPAWN_WAIT_MS)))
        watchdog_advance(core, job);
}
