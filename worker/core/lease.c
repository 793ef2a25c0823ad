#include "worker/core/lease.h"

#include <glib.h>

#include "common/duration.h"

void lease_init(struct lease *lease) {
    *lease = (struct lease){.end_ms = NEVER};
}

static void set_end(struct lease *lease, int64_t end_ms) {
    lease->end_ms = end_ms;
    lease->has_ended = false;
}

void lease_renew(struct lease *lease, int64_t stamp_ms) {
    if (stamp_ms >= lease->cut_ms)
        set_end(lease, stamp_ms + lease->length_ms);
}

void lease_grant(struct lease *lease, int64_t stamp_ms, int64_t length_ms) {
    lease->length_ms = length_ms;
    lease_renew(lease, stamp_ms);
}

void lease_cut(struct lease *lease, int64_t now_ms, int64_t end_ms) {
    lease->cut_ms = now_ms;
    set_end(lease, end_ms);
}

int64_t lease_wake_time(const struct lease *lease) {
    return lease->has_ended ? NEVER : lease->end_ms;
}

bool lease_expire(struct lease *lease, int64_t now_ms) {
    if (now_ms < lease_wake_time(lease))
        return false;
    lease->has_ended = true;
    return true;
}

int64_t lease_deadline(const struct lease *lease) {
    return lease->end_ms + FAILURE_GRACE_MS * 9 / 10;
}

/* However long the grace, half the lease is left for a coordinator that restarts, and no less than
 * the time in which a healthy link renews it. */
int64_t lease_notice_time(const struct lease *lease, int64_t grace_ms, int64_t timeout_ms) {
    if (lease->end_ms == NEVER)
        return NEVER;
    int64_t earliest_ms = lease->end_ms - MIN(lease->length_ms / 2, lease->length_ms - timeout_ms);
    return MIN(lease->end_ms, MAX(earliest_ms, lease_deadline(lease) - grace_ms));
}

int64_t lease_kill_time(const struct lease *lease) {
    return lease->end_ms + FAILURE_GRACE_MS;
}
