#include "coordinator/core/health/damping.h"

#include "common/duration.h"
#include "common/each.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"

/* A growth that lasts this long was worth its two resets. */
#define WORTHWHILE_MS (10 * MINUTE_MS)
#define HOLD_MAX_MS (2 * WORTHWHILE_MS)
#define FORGET_MS HOUR_MS

void damping_note_start(struct core *core, struct job *job) {
    if (job->previous_size == 0 || job->generation.world_size <= job->previous_size)
        return;
    job->damping.has_grown = true;
    job->damping.grown_ms = core->now_ms;
}

/* An operator's drain is no sign of what hosts will do next. */
static bool has_lost_a_host(const struct generation *generation) {
    FOR_EACH (struct node, node, generation->nodes) {
        const struct host *host = node->allocation ? node->allocation->host : NULL;
        if (host && host->drain)
            continue;
        if (!host || node->loss || !host_is_connected(host) || !host_keeps_work(host) ||
            host->incarnation != node->incarnation || host->slot_cap < node->size)
            return true;
    }
    return false;
}

void damping_note_stop(struct job *job) {
    struct damping *damping = &job->damping;
    const struct generation *generation = &job->generation;
    int64_t lasted_ms = MAX(generation->stop_began_ms - damping->grown_ms, 0);
    if ((damping->has_grown && lasted_ms >= WORTHWHILE_MS) ||
        generation->stop_began_ms - generation->started_ms >= FORGET_MS)
        *damping = (struct damping){0};
    if (!damping->has_grown || !job->policy.backoff_min_ms || !has_lost_a_host(generation))
        return;
    damping->has_grown = false;
    /* Twice as long as that host stayed, which includes the wait that it sat through. */
    if (++damping->undone > 1)
        damping->hold_ms = CLAMP(2 * (damping->hold_ms + lasted_ms),
                                 MIN(job->policy.backoff_min_ms, HOLD_MAX_MS), HOLD_MAX_MS);
}

int64_t damping_ends_ms(const struct job *job) {
    const struct damping *damping = &job->damping;
    if (!damping->hold_ms || job->is_owed_growth || job->generation.max_raised_ms)
        return 0;
    int64_t forgotten_ms = damping->has_grown ? damping->grown_ms + WORTHWHILE_MS
                                              : job->generation.started_ms + FORGET_MS;
    return MIN(job->settling_since_ms + damping->hold_ms, forgotten_ms);
}
