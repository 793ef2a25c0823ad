/* `muster coordinator --etcd`: stands by, and runs a coordinator for as long as it is the leader.
 *
 * A takeover is a restart on another machine. The new leader restores the journal, and agents'
 * hellos supply the rest. A leader that loses its term frees its coordinator, as if it had crashed.
 */
#pragma once

#include "coordinator/coordinator.h"
#include "coordinator/standby/etcd.h"

struct candidate_options {
    struct etcd_options etcd;
    int64_t leader_timeout_ms;
    /* Under `muster torchrun`, the most nodes; else 0. Each is a standby, so they poll less often,
     * and copy no logs. */
    int nodes;
    const char *host;                 /* By which others reach this machine. */
    const struct endpoint *dashboard; /* Or NULL. It is read once the loop runs. */
    /* Called with the coordinator that begins to lead, and with NULL before that is freed. */
    void (*on_role)(struct coordinator *leading, void *context);
    void *context;
};

/* While it stands by. */
struct standby_status {
    char *reason;                         /* Who leads, or why nobody does. */
    struct address_text leader_dashboard; /* May be empty. */
    bool has_leader, etcd_is_failing;
};

struct candidate;

/* For a coordinator without --etcd. Fails if the directory is a standby's, where it would begin a
 * second pool at an address that agents know. */
int candidate_check_moved_out(const char *state_dir, struct muster_error *err);

/* As coordinator_new. Both options must outlive it. */
int candidate_new(struct event_base *base, struct coordinator_options *coordinator,
                  const struct candidate_options *options, struct candidate **ret,
                  struct muster_error *err);
const struct standby_status *candidate_status(const struct candidate *candidate);
/* Why it could not go on, or NULL. */
const char *candidate_failure(const struct candidate *candidate);
/* Returns false unless it leads. Otherwise it sees to it that standbys have all, and then breaks
 * the loop. */
bool candidate_hand_over(struct candidate *candidate);
/* Gives up the lead, so that another is elected at once. Accepts NULL. */
void candidate_free(struct candidate *candidate);
