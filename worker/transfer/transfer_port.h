/* Where other agents reach this one for bulk transfers. */
#pragma once

#include "proto/bulk/bulk.h"
#include "proto/muster.pb-c.h"
#include "worker/services.h"

struct transfer_port;

/* It listens at once if --transfer-listen is given. */
struct transfer_port *transfer_port_new(struct agent_services *services, struct muster_error *err);
void transfer_port_free(struct transfer_port *port);

/* Other hosts know this one by `address`, so it listens there too, unless the user chose where. */
void transfer_port_open_at(struct transfer_port *port, const char *address);
void transfer_port_describe(const struct transfer_port *port, Wire__Hello *hello);

struct bulk_peer bulk_peer_from_wire(const Wire__TransferPeer *peer);
