#include "coordinator/core/health/retries.h"

#include <signal.h>

#include "common/duration.h"
#include "common/each.h"
#include "coordinator/core/health/blame.h"
#include "coordinator/core/model/action.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/event.h"
#include "coordinator/core/model/failure.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/rank.h"
#include "coordinator/core/model/stopwatch.h"

/* A job that has run for this long had got over the cause of its last failure. */
#define RECOVERED_MS (15 * SECOND_MS)
#define PEERS_WAIT_MS (5 * SECOND_MS)

int64_t retries_generation_age(const struct core *core, const struct job *job) {
    const struct generation *generation = &job->generation;
    int64_t end_ms = job->phase == PHASE_RUNNING ? MIN(core->now_ms, generation->first_error_ms)
                                                 : generation->stop_began_ms;
    return MAX(end_ms - generation->started_ms, 0);
}

bool retries_age_recurs(const struct core *core, const struct job *job) {
    return ABS(retries_generation_age(core, job) - job->failed_after_ms) < job->failed_after_ms / 4;
}

/* Once it has had a cooldown, the other hosts have been seen to do without its error. */
static bool nears_first_cooldown(const struct node *node) {
    const struct allocation *allocation = node->allocation;
    return allocation && allocation->blames > 0 && allocation->cooldowns == 0 &&
           allocation->blames + 1 == allocation->job->policy.blacklist_after;
}

/* Ranks that have taken a step together are too close for one host to be seconds ahead. */
static bool may_be_ahead(const struct node *node) {
    const struct rank *rank = &node->ranks[node->summary.suspect];
    bool was_killed = !rank->out_of_memory && (rank->signo == SIGKILL || rank->signo == SIGTERM);
    return !was_killed && !rank->has_resumed && !rank->after_notice;
}

bool retries_await_peers(struct core *core, struct job *job) {
    struct generation *generation = &job->generation;
    if (!job->policy.backoff_min_ms || !job->failures ||
        (retries_generation_age(core, job) >= RECOVERED_MS && !retries_age_recurs(core, job)))
        return false;
    bool has_suspect = false, has_peers = false;
    FOR_EACH (struct node, node, generation->nodes) {
        enum evidence evidence = node_evidence(node);
        if (evidence == EVIDENCE_NONE && !node_is_silent(node))
            has_peers |= node->summary.starting + node->summary.running > 0;
        else if ((evidence == EVIDENCE_OWN_ERROR || evidence == EVIDENCE_SIGNAL) &&
                 nears_first_cooldown(node) && may_be_ahead(node))
            has_suspect = true;
        else
            return false;
    }
    if (!has_suspect || !has_peers || generation_deadline(generation) < NEVER)
        return false;
    struct failure failure = blame_generation(generation, job->policy.fatal_exit_code);
    bool blames_host = failure.blames_host;
    failure_clear(&failure);
    generation->first_error_ms = MIN(generation->first_error_ms, core->now_ms);
    return blames_host && !core_due(core, generation->first_error_ms + PEERS_WAIT_MS);
}

/* A process has died and the rest can train on, which is not how an outage looks. A rank that
 * recovers in place outlives its own errors, except under Horovod. */
static bool survivors_can_go_on(const struct job *job) {
    if (!job->is_in_place || !(job->last_failure.signo || job->policy.needs_survivor))
        return false;
    FOR_EACH (struct node, node, job->generation.nodes)
        for (int i = 0; i < node->size; i++)
            if (node->ranks[i].is_alive)
                return true;
    return false;
}

void retries_back_off(struct core *core, struct job *job) {
    struct retry_wait *backoff = &job->backoff;
    if (MAX(retries_generation_age(core, job), stopwatch_read(&job->steady, core->now_ms)) >=
        RECOVERED_MS)
        backoff->streak = 0;
    if (survivors_can_go_on(job))
        return;
    int64_t wait_ms = backoff->streak++ > 0 ? job->policy.backoff_min_ms : 0;
    for (int i = 2; i < backoff->streak && wait_ms > 0 && wait_ms < job->policy.backoff_max_ms; i++)
        wait_ms *= 2;
    backoff->until_ms = job->generation.stop_began_ms + MIN(wait_ms, job->policy.backoff_max_ms);
    backoff->is_unreported = true;
}

bool retries_must_wait(struct core *core, struct job *job) {
    struct retry_wait *backoff = &job->backoff;
    /* The clock may have been set back while the coordinator was away. */
    backoff->until_ms = MIN(backoff->until_ms, core->now_ms + job->policy.backoff_max_ms);
    if (core_due(core, backoff->until_ms))
        return false;
    if (backoff->is_unreported)
        core_add_event(core, job, EVENT_WAITING,
                       "%s; that is %d failures in a row, so the next try is in %s (--backoff)",
                       job->last_failure.summary, backoff->streak,
                       duration_format(backoff->until_ms - core->now_ms).text);
    backoff->is_unreported = false;
    return true;
}
