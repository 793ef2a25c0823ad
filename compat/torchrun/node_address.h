/* The address at which a node's ranks and its store are reached. */
#pragma once

#include "compat/torchrun/flags/settings.h"

/* Leaves `ret` empty if that is to be the address from which the coordinator is dialled. */
int node_address_choose(const struct settings *settings, const char *local_addr,
                        struct address_text *ret, struct muster_error *err);
