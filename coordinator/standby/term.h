/* One coordinator's time as the leader: a key in etcd, and the lease that keeps it there. A thread
 * renews the lease. The term ends here before it can end in etcd, since it counts from when a
 * renewal was sent. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "coordinator/standby/etcd.h"

struct term;

/* Blocks. `description` becomes the key's value. Returns -ESTALE if another has won. Whoever fails
 * may have won all the same, so *ret_lease, unless it is 0, is always the caller's to revoke. */
int term_campaign(struct etcd *etcd, GBytes *description, int64_t length_ms, int64_t *ret_lease,
                  struct term **ret, struct muster_error *err);
/* Ends it. Accepts NULL. */
void term_free(struct term *term);

int64_t term_election(const struct term *term);
bool term_holds(struct term *term);
/* A term whose loop has hung is not renewed. */
void term_note_loop_alive(struct term *term);
void term_end(struct term *term, const char *why);
/* Once it no longer holds. */
const char *term_end_reason(const struct term *term);
