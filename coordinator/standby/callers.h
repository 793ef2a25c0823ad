/* A standby's port. It tells callers who leads, and keeps those that look for the leader until it
 * is elected itself (proto/leader_search.h). */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "proto/link.h"

struct callers;

/* Takes over `fd`, a listening socket. `key` must outlive its links, and `pool` the callers. */
struct callers *callers_new(struct event_base *base, int fd, struct link_key *key, const char *pool,
                            const char *reason);
/* Accepts NULL. */
void callers_free(struct callers *callers);

/* `leader` is the address of the winner of that election, or "". */
void callers_tell(struct callers *callers, const char *reason, const char *leader,
                  uint64_t election);
/* Whether any is looking for the leader. */
bool callers_are_waiting(const struct callers *callers);
/* Frees it, but for the links of those that wait. They are told that this one leads, and are
 * returned, for the caller to hand over before the loop's next turn. */
GPtrArray *callers_end_by_election(struct callers *callers, uint64_t election);
