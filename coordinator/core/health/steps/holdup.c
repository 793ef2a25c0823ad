#include "coordinator/core/health/steps/holdup.h"

#include "common/duration.h"
#include "common/each.h"
#include "coordinator/core/model/pace.h"
#include "coordinator/core/model/rank.h"

#define UNKNOWN INT64_MAX

struct target {
    struct node *node;
    int local_rank;
    const struct rank_progress *progress;
    const struct pace *pace; /* NULL unless it has hooks, and is from after it went quiet. */
};

static GArray *list_targets(const struct core *core, const struct generation *generation) {
    GArray *targets = g_array_new(FALSE, FALSE, sizeof(struct target));
    FOR_EACH (struct node, node, generation->nodes) {
        for (int i = 0; i < node->size; i++) {
            struct target target = {node, i, node->ranks[i].progress};
            if (node->ranks[i].state != RANK_RUNNING || !target.progress || !node->allocation)
                continue;
            if (node->paces && node->paces[i].has_hooks &&
                node->paces[i].heard_ms > core->now_ms - target.progress->quiet_for_ms)
                target.pace = &node->paces[i];
            g_array_append_val(targets, target);
        }
    }
    return targets;
}

#define FOR_EACH_TARGET(item, targets)                                                             \
    for (const struct target *(item) = (const struct target *)(void *)(targets)->data;             \
         (item) != (const struct target *)(void *)(targets)->data + (targets)->len; (item)++)

/* The signs of being the culprit, the most telling first. The lower a rank's score, the more it
 * shows the sign. */
enum sign {
    STOPPED,
    QUIET,
    UNRESPONSIVE,
    IN_NO_COLLECTIVE,
    BEHIND,
    OUTSIDE,
    NOT_WAITING,
    NOT_SPINNING,
    SIGN_COUNT
};

static int64_t score(const struct target *target, enum sign sign, int64_t quiet_ms) {
    const struct rank_progress *progress = target->progress;
    switch (sign) {
    case STOPPED:
        return progress->activity != RANK_IS_STOPPED;
    case QUIET:
        return progress->has_heartbeat && progress->quiet_for_ms < quiet_ms / 2;
    case UNRESPONSIVE:
        return !progress->is_unresponsive;
    case IN_NO_COLLECTIVE:
        return target->pace ? target->pace->waiting_since_ms < NEVER : UNKNOWN;
    case BEHIND:
        return progress->has_heartbeat ? progress->step : INT64_MIN;
    case OUTSIDE:
        return progress->collectives < 0 ? UNKNOWN : progress->collectives;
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
    [IN_NO_COLLECTIVE] = "it has not entered the collective that the others are in",
    [BEHIND] = "it is the furthest behind",
    [OUTSIDE] = "it has not entered the collective that the others are in",
    [NOT_WAITING] = "the other ranks are waiting, and it is not",
    [NOT_SPINNING] = "it is idle while the others spin",
};

/* Keeps those that show the sign most. Returns whether that set any apart. */
static bool narrow(GArray *targets, enum sign sign, int64_t quiet_ms) {
    int64_t least = UNKNOWN;
    FOR_EACH_TARGET (target, targets) {
        int64_t own = score(target, sign, quiet_ms);
        if (own == UNKNOWN)
            return false;
        least = MIN(least, own);
    }
    guint kept = 0, before = targets->len;
    FOR_EACH_TARGET (target, targets)
        if (score(target, sign, quiet_ms) == least)
            g_array_index(targets, struct target, kept++) = *target;
    g_array_set_size(targets, kept);
    return kept < before;
}

struct holdup holdup_find(const struct core *core, const struct generation *generation,
                          int64_t quiet_ms) {
    g_autoptr(GArray) targets = list_targets(core, generation);
    struct holdup holdup = {0};
    if (targets->len == 0)
        return holdup;
    for (enum sign sign = 0; sign < SIGN_COUNT; sign++)
        if (narrow(targets, sign, quiet_ms) && !holdup.sign)
            holdup.sign = sign_words[sign];
    const struct target *culprit = &g_array_index(targets, struct target, 0);
    FOR_EACH_TARGET (target, targets) {
        holdup.spans_hosts |= target->node != culprit->node;
        if (target->progress->quiet_for_ms > culprit->progress->quiet_for_ms)
            culprit = target;
    }
    if (culprit->progress->activity == RANK_IS_STOPPED)
        holdup.sign = sign_words[STOPPED];
    holdup.node = culprit->node;
    holdup.local_rank = culprit->local_rank;
    holdup.alike = targets->len;
    return holdup;
}
