#include "coordinator/core/health/watchdog.h"

#include "common/duration.h"
#include "common/each.h"
#include "coordinator/core/health/steps/holdup.h"
#include "coordinator/core/health/steps/stalls.h"
#include "coordinator/core/model/action.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/rank.h"
#include "coordinator/core/model/state.h"

static int64_t silence_deadline(const struct core *core, const struct job *job) {
    const struct job_policy *policy = &job->policy;
    const struct generation *generation = &job->generation;
    if (policy->silence_timeout_ms == 0)
        return NEVER;
    int64_t due_ms = generation->last_output_ms < NEVER
                         ? generation->last_output_ms + policy->silence_timeout_ms
                         : MAX(generation->started_ms, generation->announced_ms) +
                               MAX(policy->silence_timeout_ms, policy->startup_timeout_ms);
    return MAX(due_ms, core->timeouts_resume_ms);
}

/* The rest may be waiting for it with good reason, or have only just stopped doing so. */
static bool excuses_all(const struct rank_progress *progress, const struct job_policy *policy,
                        bool is_silent) {
    if (is_silent)
        return progress->unpaused_for_ms < policy->silence_timeout_ms;
    return progress->unpaused_for_ms < policy->hang_timeout_ms ||
           (progress->has_heartbeat ? progress->heartbeats_for_ms < policy->hang_timeout_ms
                                    : progress->quiet_for_ms < policy->startup_timeout_ms);
}

static void append_symptom(GString *text, const struct job *job,
                           const struct rank_progress *progress, bool is_silent) {
    if (is_silent)
        g_string_append_printf(text, "the job printed nothing for %s",
                               duration_format(job->policy.silence_timeout_ms).text);
    else if (progress->has_heartbeat)
        g_string_append_printf(text, "no step or heartbeat for %s after step %" G_GINT64_FORMAT,
                               duration_format(progress->quiet_for_ms).text, progress->step);
    else
        g_string_append_printf(text, "no heartbeat in the %s since it started",
                               duration_format(progress->quiet_for_ms).text);
}

static bool name_culprit(struct core *core, struct job *job, bool is_silent) {
    struct holdup holdup = holdup_find(core, &job->generation, job->policy.hang_timeout_ms);
    struct node *node = holdup.node;
    if (!node)
        return false;
    GString *text = g_string_new(NULL);
    append_symptom(text, job, node->ranks[holdup.local_rank].progress, is_silent);
    if (holdup.sign)
        g_string_append_printf(text, ", and %s", holdup.sign);
    if (holdup.alike > 1)
        g_string_append_printf(text, "; %u ranks look alike, so this one is a guess", holdup.alike);
    node->hang = g_string_free(text, FALSE);
    node->hung_rank = holdup.local_rank;
    node->is_blameless |= holdup.spans_hosts;
    return true;
}

/* Returns whether the generation is hung. */
static bool judge_answers(struct core *core, struct job *job, bool is_quiet, bool is_silent) {
    const struct job_policy *policy = &job->policy;
    bool excuses_quiet = false, excuses_silence = false, has_stopped_rank = false;
    FOR_EACH (struct node, node, job->generation.nodes) {
        for (const struct rank *rank = node->ranks; rank < node->ranks + node->size; rank++) {
            if (rank->state != RANK_RUNNING || !rank->progress)
                continue;
            excuses_quiet |= excuses_all(rank->progress, policy, false);
            excuses_silence |= excuses_all(rank->progress, policy, true);
            has_stopped_rank |= rank->progress->activity == RANK_IS_STOPPED;
        }
    }
    job->generation.next_query_ms =
        core->now_ms + (is_quiet ? policy->hang_timeout_ms : policy->silence_timeout_ms) / 4 + 1;
    /* No rank that is stopped is doing what it asked for time to do. */
    is_quiet &= has_stopped_rank || !excuses_quiet;
    is_silent &= has_stopped_rank || !excuses_silence;
    return (is_quiet || is_silent) && name_culprit(core, job, !is_quiet);
}

void node_query_ranks(struct core *core, struct node *node) {
    const struct job *job = node->allocation->job;
    core_add_action(core, ACTION_QUERY_RANKS, node->allocation->host, job)->serial =
        job->generation.query_serial;
}

/* A host that does not answer is about to be lost, which is the better explanation. */
void watchdog_advance(struct core *core, struct job *job) {
    struct generation *generation = &job->generation;
    bool is_stalled = stalls_advance(core, job);
    if (job->policy.hang_timeout_ms == 0 && job->policy.silence_timeout_ms == 0 && !is_stalled &&
        !generation->query_serial)
        return;
    bool is_quiet = false, all_answered = true;
    FOR_EACH (struct node, node, generation->nodes) {
        if (node->state != NODE_RUNNING)
            continue;
        is_quiet |= node->is_quiet;
        all_answered &= node->query_serial == generation->query_serial;
    }
    bool is_silent = core_due(core, silence_deadline(core, job));
    if (generation->query_serial) {
        if (!all_answered)
            return;
        generation->query_serial = 0;
        bool is_hung = (is_quiet || is_silent) && judge_answers(core, job, is_quiet, is_silent);
        if (is_stalled && !is_hung)
            stalls_take_answers(core, job);
        core_request_round(core);
    } else if (is_stalled ||
               ((is_quiet || is_silent) && core_due(core, generation->next_query_ms))) {
        generation->query_serial = ++core->serial;
        FOR_EACH (struct node, node, generation->nodes)
            if (node->state == NODE_RUNNING)
                node_query_ranks(core, node);
    }
}
