#include "worker/core/liveness.h"

#include "common/duration.h"

/* Until a welcome says otherwise. */
#define DEFAULT_TIMEOUT_MS (10 * SECOND_MS)
#define BEATS_PER_TIMEOUT 4

static void schedule_beat(struct liveness *liveness, int64_t now_ms) {
    int64_t period_ms = (liveness->timeout_ms ?: DEFAULT_TIMEOUT_MS) / BEATS_PER_TIMEOUT;
    liveness->beat_ms = now_ms + (period_ms > 0 ? period_ms : 1);
}

void liveness_connected(struct liveness *liveness, int64_t now_ms) {
    liveness->is_connected = true;
    liveness->challenge = 0;
    liveness->needs_extra_beat = false;
    liveness->unanswered_beats = 0;
    schedule_beat(liveness, now_ms);
}

void liveness_welcomed(struct liveness *liveness, int64_t now_ms, int64_t timeout_ms,
                       int64_t lease_ms) {
    liveness->is_welcomed = true;
    liveness->unanswered_beats = 0;
    liveness->timeout_ms = timeout_ms;
    liveness->has_long_lease = lease_ms >= 2 * timeout_ms;
    schedule_beat(liveness, now_ms);
}

void liveness_disconnected(struct liveness *liveness) {
    liveness->is_connected = liveness->is_welcomed = false;
}

void liveness_heard(struct liveness *liveness) {
    liveness->unanswered_beats = 0;
}

/* A report shows life as well, and a coordinator that is busy with a reset can do without beats.
 * Only they renew the lease, though, so each is put off once at most. */
void liveness_reported(struct liveness *liveness, int64_t now_ms) {
    if (!liveness->may_defer_beat || !liveness->is_welcomed || liveness->unanswered_beats > 0)
        return;
    liveness->may_defer_beat = false;
    schedule_beat(liveness, now_ms);
}

void liveness_request_beat(struct liveness *liveness, uint32_t challenge) {
    if (challenge > liveness->challenge)
        liveness->challenge = challenge;
    liveness->needs_extra_beat = true;
}

/* Beats are counted rather than time, so that a stall of our own is not held against the link.
 * Echoes are much of the cost of an idle pool, and a long lease needs only every second one. */
struct agent_action liveness_next(struct liveness *liveness, int64_t now_ms) {
    if (!liveness->is_connected)
        return agent_wait(NEVER);
    if (liveness->needs_extra_beat) {
        liveness->needs_extra_beat = false;
        return (struct agent_action){AGENT_SEND_HEARTBEAT, .needs_echo = true};
    }
    if (now_ms < liveness->beat_ms)
        return agent_wait(liveness->beat_ms);
    bool needs_echo = !liveness->may_skip_echo || liveness->unanswered_beats > 0;
    if (needs_echo && liveness->unanswered_beats++ >= BEATS_PER_TIMEOUT) {
        liveness_disconnected(liveness);
        return (struct agent_action){AGENT_DROP_LINK};
    }
    liveness->may_skip_echo = needs_echo && liveness->has_long_lease;
    liveness->may_defer_beat = true;
    schedule_beat(liveness, now_ms);
    return (struct agent_action){AGENT_SEND_HEARTBEAT, .needs_echo = needs_echo};
}
