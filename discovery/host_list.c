#include "discovery/host_list.h"

#include <errno.h>

#include "common/address.h"

GHashTable *host_list_new(void) {
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
}

struct listed_host *host_list_entry(GHashTable *list, const char *name, struct muster_error *err) {
    struct listed_host *host = g_hash_table_lookup(list, name);
    if (host)
        return host;
    if (g_hash_table_size(list) == HOST_LIST_MAX_HOSTS)
        return muster_error_set(err, NULL, "the limit is %d hosts", HOST_LIST_MAX_HOSTS);
    host = g_new0(struct listed_host, 1);
    g_hash_table_insert(list, g_strdup(name), host);
    return host;
}

int host_list_add_uncapped(GHashTable *list, const char *text, struct muster_error *err) {
    g_autofree char *name = host_name_normalize(text);
    if (!name)
        return muster_error_set(err, -EINVAL, "'%.100s' is not a host name or an address", text);
    struct listed_host *host = host_list_entry(list, name, err);
    if (!host)
        return -E2BIG;
    host->slots = DISCOVERY_NO_CAP;
    return 0;
}

static void clear_host(void *host) {
    g_free(((struct discovered_host *)host)->name);
}

static int compare_names(const void *a, const void *b) {
    const struct discovered_host *left = a, *right = b;
    return strcmp(left->name, right->name);
}

GArray *host_list_sort(GHashTable *list) {
    GArray *hosts = g_array_new(FALSE, FALSE, sizeof(struct discovered_host));
    g_array_set_clear_func(hosts, clear_host);
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, list);
    for (void *name, *entry; g_hash_table_iter_next(&iter, &name, &entry);) {
        struct discovered_host host = {g_strdup(name), ((struct listed_host *)entry)->slots};
        g_array_append_val(hosts, host);
    }
    g_array_sort(hosts, compare_names);
    return hosts;
}

bool host_name_is_plain(const char *name) {
    size_t length = strspn(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._-:");
    return length > 0 && length <= HOST_NAME_MAX_BYTES && !name[length] && !strchr("-.", *name);
}

char *host_name_normalize(const char *text) {
    struct address_text address;
    if (address_normalize(text, &address))
        return g_strdup(address.text);
    bool is_mistyped_ipv4 = strchr(text, '.') && !text[strspn(text, G_CSET_DIGITS ".")];
    if (!host_name_is_plain(text) || strchr(text, ':') || strstr(text, "..") || is_mistyped_ipv4)
        return NULL;
    return g_ascii_strdown(text, (gssize)strlen(text) - g_str_has_suffix(text, "."));
}
