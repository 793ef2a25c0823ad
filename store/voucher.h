/* Tells a store on another host which connections from this one are this user's (vouch.h). */
#pragma once

#include <event2/event.h>

#include "os/net/vouch.h"

struct voucher;

/* `address` is numeric, and `user` is as in caller.h. Returns NULL if it is this machine's, whose
 * store needs no telling. */
struct voucher *voucher_new(struct event_base *base, const char *address, uint16_t port, uid_t user,
                            const struct vouch_key *key);
/* Accepts NULL. */
void voucher_free(struct voucher *voucher);
