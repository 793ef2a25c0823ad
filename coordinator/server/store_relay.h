/* Under a static rendezvous, torchrun has its store where a hosted coordinator listens, and some
 * scripts dial that port whatever MASTER_PORT says. Their connections are carried to the store. */
#pragma once

#include "coordinator/core/model/state.h"
#include "os/listener.h"

struct store_relay {
    struct event_base *base;
    const struct core *core;
    listener_accept_fn *accept_other; /* For a connection that is not to be relayed. */
    void *context;
};

/* A listener_accept_fn for a store_relay. Relays end with the process. */
void store_relay_accept(int fd, const struct sockaddr *peer, void *self);
