/* Under `--rdzv-backend etcd`, each node runs a coordinator, and etcd elects one of them. */
#pragma once

#include "compat/torchrun/flags/rendezvous.h"
#include "launch/embedded.h"

/* The address by which other nodes are likeliest to reach this one. */
struct address_text etcd_node_address(const struct rendezvous *rendezvous);
/* As embedded_open, with the options of a coordinator. It returns once there is a leader. */
int etcd_node_open(struct embedded *pool, struct embedded_options options,
                   const struct rendezvous *rendezvous, struct muster_error *err);
