/* The core's orders to an agent, put on the wire. */
#pragma once

#include <glib.h>

#include "coordinator/core/model/action.h"
#include "coordinator/server/session.h"

/* Starts and stops wait for link_flush_batch. */
void orders_send(struct session *session, const struct action *action);
/* A hint of the actions that are next. */
void orders_prefetch(const GList *queued);

/* It borrows from its arguments. `address` is where the reader reaches the host's ranks: that of
 * its node, or its host_reachable_address. */
Wire__TransferPeer transfer_peer_of(const struct host *host, const char *address);
