/* When to send the coordinator a heartbeat, and when the link to it counts as dead. */
#pragma once

#include "worker/core/action.h"

/* Zero-initialised. */
struct liveness {
    bool is_connected, is_welcomed;
    int64_t timeout_ms; /* The coordinator's --host-timeout, or 0 before the first welcome. */
    bool has_long_lease;
    int64_t beat_ms; /* When the next is due. */
    int unanswered_beats;
    bool needs_extra_beat;
    uint32_t challenge;  /* For its beats to repeat. */
    bool may_defer_beat; /* The next has not been put off for a report yet. */
    bool may_skip_echo;  /* The last asked for one, and the lease is long. */
};

void liveness_connected(struct liveness *liveness, int64_t now_ms);
void liveness_welcomed(struct liveness *liveness, int64_t now_ms, int64_t timeout_ms,
                       int64_t lease_ms);
void liveness_disconnected(struct liveness *liveness);
/* Any message has come. */
void liveness_heard(struct liveness *liveness);
/* A job's report has been sent. */
void liveness_reported(struct liveness *liveness, int64_t now_ms);
/* Asks for one now, besides the regular ones. */
void liveness_request_beat(struct liveness *liveness, uint32_t challenge);

/* AGENT_SEND_HEARTBEAT, AGENT_DROP_LINK or AGENT_WAIT. */
struct agent_action liveness_next(struct liveness *liveness, int64_t now_ms);
