/* The lease: for how long ranks may run without word from the coordinator. After it, the
 * coordinator counts on their being gone. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct lease {
    int64_t length_ms;
    int64_t end_ms; /* NEVER before the first welcome. */
    int64_t cut_ms; /* Older stamps renew nothing. */
    bool has_ended;
};

void lease_init(struct lease *lease);
/* The coordinator has echoed a stamp of ours. The lease runs from then, not from the echo. */
void lease_renew(struct lease *lease, int64_t stamp_ms);
void lease_grant(struct lease *lease, int64_t stamp_ms, int64_t length_ms);
/* It ends at `end_ms`, unless the coordinator is seen to hear what is sent from now on. */
void lease_cut(struct lease *lease, int64_t now_ms, int64_t end_ms);
/* True once for each end. */
bool lease_expire(struct lease *lease, int64_t now_ms);
int64_t lease_wake_time(const struct lease *lease);
/* When ranks that are left are killed: just ahead of the keepers, so that it is known to be us. */
int64_t lease_deadline(const struct lease *lease);
/* When ranks with that grace get their notice. `timeout_ms` is the coordinator's --host-timeout. */
int64_t lease_notice_time(const struct lease *lease, int64_t grace_ms, int64_t timeout_ms);
/* When keepers kill their ranks, should the agent be too stuck to. */
int64_t lease_kill_time(const struct lease *lease);
