#include "coordinator/core/schedule/listing.h"

#include "common/address.h"
#include "coordinator/core/model/action.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/event.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

/* One line of the list that discovery gave. */
struct listing_entry {
    char *name;
    int slot_cap;
};

static void entry_free(void *self) {
    struct listing_entry *entry = self;
    g_free(entry->name);
    g_free(entry);
}

/* "gpu1" for "gpu1.example.com"; NULL for an address, or a name with no domain. */
static char *short_name(const char *name) {
    const char *dot = strchr(name, '.');
    return dot && !g_hostname_is_ip_address(name) ? g_strndup(name, dot - name) : NULL;
}

static const struct listing_entry *find_entry(const struct core *core, const struct host *host) {
    if (core->settings.matches_names_only)
        return g_tree_lookup(core->listing, host->key);
    g_autofree char *brief = short_name(host->key);
    const char *names[] = {host->key, host->address, brief,
                           address_is_loopback(host->address) ? "localhost" : NULL};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        const struct listing_entry *entry =
            names[i] ? g_tree_lookup(core->listing, names[i]) : NULL;
        if (entry)
            return entry;
    }
    return g_tree_lookup(core->listing_by_short_name, host->key);
}

void host_match_listing(struct core *core, struct host *host) {
    /* The list is of the pool's hosts, and a dedicated agent is no part of that. */
    bool is_exempt = host->dedicated.job != 0;
    if (core->settings.has_discovery && !core->listing && !is_exempt)
        return;
    const struct listing_entry *entry = core->listing && !is_exempt ? find_entry(core, host) : NULL;
    host->is_listed = entry || !core->listing || is_exempt;
    host->slot_cap = entry ? entry->slot_cap : UNLIMITED;
}

void core_set_listing(struct core *core, const struct listed_host *hosts, size_t count) {
    g_clear_pointer(&core->listing_by_short_name, g_tree_unref);
    g_clear_pointer(&core->listing, g_tree_unref);
    core->listing = g_tree_new_full(compare_naturally, NULL, NULL, entry_free);
    core->listing_by_short_name = g_tree_new_full(compare_naturally, NULL, g_free, NULL);
    for (size_t i = 0; i < count; i++) {
        struct listing_entry *entry = g_new(struct listing_entry, 1);
        entry->name = g_strdup(hosts[i].name);
        entry->slot_cap = hosts[i].slots < 0 ? UNLIMITED : hosts[i].slots;
        g_tree_insert(core->listing, entry->name, entry);
        char *brief = short_name(entry->name);
        if (!brief)
            continue;
        /* A short name that fits two entries is neither of them. */
        bool is_ambiguous = g_tree_lookup_node(core->listing_by_short_name, brief);
        g_tree_insert(core->listing_by_short_name, brief, is_ambiguous ? NULL : entry);
    }
    FOR_EACH_HOST (host, core) {
        bool was_listed = host->is_listed;
        int former_cap = host->slot_cap;
        host_match_listing(core, host);
        if (was_listed != host->is_listed || former_cap != host->slot_cap)
            core_mark_host_unsaved(core, host);
        if (was_listed == host->is_listed)
            continue;
        core_add_event(core, NULL, host->is_listed ? EVENT_HOST_LISTED : EVENT_HOST_UNLISTED,
                       "discovery %s host %s", host->is_listed ? "lists" : "no longer lists",
                       host->name);
        /* Taking a silent host off the list confirms that it is gone. */
        if (!host->is_listed && host->link == LINK_LOST)
            host_lose_nodes(core, host, host->loss);
    }
    core_reallocate(core);
}

GPtrArray *listing_without_agents(const struct core *core, bool lost_ones_too) {
    GPtrArray *names = g_ptr_array_new();
    if (!core->listing)
        return names;
    g_autoptr(GHashTable) served = g_hash_table_new(NULL, NULL);
    FOR_EACH_HOST (host, core)
        if ((host_is_connected(host) || !lost_ones_too) && !host->dedicated.job)
            g_hash_table_add(served, (void *)find_entry(core, host));
    for (GTreeNode *at = g_tree_node_first(core->listing); at; at = g_tree_node_next(at))
        if (!g_hash_table_contains(served, g_tree_node_value(at)))
            g_ptr_array_add(names, g_tree_node_key(at));
    return names;
}
