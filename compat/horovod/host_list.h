/* The hosts that -H or --hostfile name, or else this machine. */
#pragma once

#include "compat/horovod/invocation.h"

struct roster {
    char *text; /* As a host list for discovery; NULL if a script gives the hosts. */
    /* Ranks go by the order of hosts' names. If that is not the order given, each name has its
     * position and an underscore before it. */
    bool is_numbered;
    bool is_all_local;
};

int roster_read(const struct invocation *invocation, struct roster *ret, struct muster_error *err);
