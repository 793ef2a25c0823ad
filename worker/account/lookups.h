/* An agent that is root takes a user's job only once it has that user's account. A directory server
 * may be slow, so the job's orders wait here, and the loop does not. */
#pragma once

#include "os/user/account.h"
#include "proto/message.h"
#include "worker/services.h"

/* With the job's orders, of which the first is a Prepare. It takes over the account. Without one,
 * `cause` is a negative errno, and `why` explains it. */
typedef void lookup_done_fn(struct agent_services *services, const GPtrArray *orders,
                            struct account *account, int cause, const char *why);

/* For an order about a job that the host does not have. Returns whether it has kept a copy. */
bool lookups_hold(struct agent_services *services, uint64_t key, const Wire__Message *order,
                  lookup_done_fn *done);
/* With their orders, which the coordinator repeats after the next hello. */
void lookups_drop(struct agent_services *services);
