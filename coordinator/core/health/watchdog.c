#include "coordinator/core/health/watchdog.h"

#include "common/duration.h"
#include "common/each.h"
#include "coordinator/core/model/action.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/rank.h"
#include "coordinator/core/model/state.h"

struct target {
    struct node *node;
    int local_rank;
    const struct rank_progress *progress;
};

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

static GArray *list_targets(const struct generation *generation) {
    GArray *targets = g_array_new(FALSE, FALSE, sizeof(struct target));
    FOR_EACH (struct node, node, generation->nodes) {
        for (int i = 0; i < node->size; i++) {
            struct target target = {node, i, node->ranks[i].progress};
            if (node->ranks[i].state == RANK_RUNNING && target.progress)
                g_array_append_val(targets, target);
        }
    }
    return targets;
}

#define FOR_EACH_TARGET(item, targets)                                                             \
    for (const struct target *(item) = (const struct target *)(void *)(targets)->data;             \
         (item) != (const struct target *)(void *)(targets)->data + (targets)->len; (item)++)

/* The rest may be waiting for it with good reason, or have only just stopped doing so. */
static bool excuses_all(const struct rank_progress *progress, const struct job_policy *policy,
                        bool is_silent) {
    if (is_silent)
        return progress->unpaused_for_ms < policy->silence_timeout_ms;
    return progress->unpaused_for_ms < policy->hang_timeout_ms ||
           (progress->has_heartbeat ? progress->heartbeats_for_ms < policy->hang_timeout_ms
                                    : progress->quiet_for_ms < policy->startup_timeout_ms);
}

/* The signs of being the culprit, the most telling first. The lower a rank's score, the more it
 * shows the sign. */
enum sign { STOPPED, QUIET, UNRESPONSIVE, BEHIND, OUTSIDE, NOT_WAITING, NOT_SPINNING, SIGN_COUNT };

static int64_t score(const struct rank_progress *progress, enum sign sign,
                     const struct job_policy *policy) {
    switch (sign) {
    case STOPPED:
        return progress->activity != RANK_IS_STOPPED;
    case QUIET:
        return progress->has_heartbeat && progress->quiet_for_ms < policy->hang_timeout_ms / 2;
    case UNRESPONSIVE:
        return !progress->is_unresponsive;
    case BEHIND:
        return progress->has_heartbeat ? progress->step : INT64_MIN;
    case OUTSIDE:
        return progress->collectives;
    case NOT_WAITING:
        return progress->activity == RANK_IS_WAITING;
    default: /* A rank that waits in NCCL spins. */
        return progress->activity == RANK_IS_BUSY;
    }
}

static const char *const sign_words[] = {
    [STOPPED] = "its process is stopped",
    [QUIET] = "it was the first to go quiet",
    [UNRESPONSIVE] = "it does not answer, as when one call holds Python's GIL",
    [BEHIND] = "it is the furthest behind",
    [OUTSIDE] = "it has not entered the collective that the others are in",
    [NOT_WAITING] = "the others are waiting, and it is not",
    [NOT_SPINNING] = "it is idle while the others spin",
};

/* Keeps those that show the sign most. Returns whether that set any apart. */
static bool narrow(GArray *targets, enum sign sign, const struct job_policy *policy) {
    int64_t least = INT64_MAX;
    FOR_EACH_TARGET (target, targets)
        least = MIN(least, score(target->progress, sign, policy));
    if (sign == OUTSIDE && least < 0)
        return false;
    guint kept = 0, before = targets->len;
    FOR_EACH_TARGET (target, targets)
        if (score(target->progress, sign, policy) == least)
            g_array_index(targets, struct target, kept++) = *target;
    g_array_set_size(targets, kept);
    return kept < before;
}

static void append_symptom(GString *text, const struct job *job,
                           const struct rank_progress *progress, bool is_silent) {
    if (is_silent)
        g_string_append_printf(text, "the job printed nothing for %s",
                               duration_format(job->policy.silence_timeout_ms).text);
    else if (progress->has_heartbeat)
        g_string_append_printf(text, "no heartbeat for %s after step %" G_GINT64_FORMAT,
                               duration_format(progress->quiet_for_ms).text, progress->step);
    else
        g_string_append_printf(text, "no heartbeat in the %s since it started",
                               duration_format(progress->quiet_for_ms).text);
}

static void name_culprit(struct job *job, GArray *targets, bool is_silent) {
    const char *reason = NULL;
    for (enum sign sign = 0; sign < SIGN_COUNT; sign++)
        if (narrow(targets, sign, &job->policy) && !reason)
            reason = sign_words[sign];
    const struct target *culprit = &g_array_index(targets, struct target, 0);
    bool is_guess = false;
    FOR_EACH_TARGET (target, targets) {
        is_guess |= target->node != culprit->node;
        if (target->progress->quiet_for_ms > culprit->progress->quiet_for_ms)
            culprit = target;
    }
    GString *text = g_string_new(NULL);
    append_symptom(text, job, culprit->progress, is_silent);
    if (reason)
        g_string_append_printf(text, ", and %s", reason);
    if (targets->len > 1)
        g_string_append_printf(text, "; %u ranks look alike, so this one is a guess", targets->len);
    culprit->node->hang = g_string_free(text, FALSE);
    culprit->node->hung_rank = culprit->local_rank;
    culprit->node->is_blameless |= is_guess;
}

static void conclude_query(struct core *core, struct job *job, bool is_quiet, bool is_silent) {
    const struct job_policy *policy = &job->policy;
    g_autoptr(GArray) targets = list_targets(&job->generation);
    bool excuses_quiet = !is_quiet, excuses_silence = !is_silent;
    FOR_EACH_TARGET (target, targets) {
        excuses_quiet |= excuses_all(target->progress, policy, false);
        excuses_silence |= excuses_all(target->progress, policy, true);
    }
    /* No rank that is stopped is doing what it asked for time to do. */
    FOR_EACH_TARGET (target, targets) {
        if (target->progress->activity == RANK_IS_STOPPED) {
            excuses_quiet = !is_quiet;
            excuses_silence = !is_silent;
        }
    }
    job->generation.query_serial = 0;
    job->generation.next_query_ms =
        core->now_ms + (is_quiet ? policy->hang_timeout_ms : policy->silence_timeout_ms) / 4 + 1;
    if (targets->len > 0 && !(excuses_quiet && excuses_silence))
        name_culprit(job, targets, excuses_quiet);
    core_request_round(core);
}

void node_query_ranks(struct core *core, struct node *node) {
    const struct job *job = node->allocation->job;
    core_add_action(core, ACTION_QUERY_RANKS, node->allocation->host, job)->serial =
        job->generation.query_serial;
}

/* A host that does not answer is about to be lost, which is the better explanation. */
void watchdog_advance(struct core *core, struct job *job) {
    struct generation *generation = &job->generation;
    if (job->policy.hang_timeout_ms == 0 && job->policy.silence_timeout_ms == 0)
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
        if (all_answered)
            conclude_query(core, job, is_quiet, is_silent);
    } else if ((is_quiet || is_silent) && core_due(core, generation->next_query_ms)) {
        generation->query_serial = ++core->serial;
        FOR_EACH (struct node, node, generation->nodes)
            if (node->state == NODE_RUNNING)
                node_query_ranks(core, node);
    }
}
