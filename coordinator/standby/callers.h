/* A standby's port. It tells callers who leads, and keeps those that look for the leader until it
 * is elected itself (proto/leader_search.h). */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "proto/link.h"

struct callers;

/* Takes over `fd`, a listening socket. */
struct callers *callers_new(struct event_base *base, int fd, const char *token, const char *reason);
/* Accepts NULL. */
void callers_free(struct callers *callers);

/* `leader` is the address of the winner of that election, or "". */
void callers_tell(struct callers *callers, const char *reason, const char *leader,
                  uint64_t election);
/* Whether any is looking for the leader. */
bool callers_are_waiting(const struct callers *callers);
void callers_announce_election(struct callers *callers, uint64_t election);
