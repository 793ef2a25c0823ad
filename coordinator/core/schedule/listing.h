/* Matches the list that discovery gave to the agents. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stddef.h>

#include "coordinator/core/model/host.h"
#include "coordinator/core/model/state.h"

struct listed_host {
    const char *name;
    int slots; /* Negative for no cap. */
};

/* Until the first list, restored hosts stand as they were listed. */
void core_set_listing(struct core *core, const struct listed_host *hosts, size_t count);
void host_match_listing(struct core *core, struct host *host);
/* The listed names that no agent has had, or that none has now. They last as long as the list. */
GPtrArray *listing_without_agents(const struct core *core, bool lost_ones_too);
