/* The hosts that -H or --hostfile name, or else this machine. */
#pragma once

#include "compat/horovod/flags/args.h"

struct host_list {
    char *text; /* As a host list for discovery; NULL if a script gives the hosts. */
    /* Ranks go by the order of hosts' names. If that is not the order given, each name has its
     * position and an underscore before it. */
    bool is_numbered;
    bool is_all_local;
};

int host_list_from_args(const struct horovodrun_args *args, struct host_list *ret,
                        struct muster_error *err);
