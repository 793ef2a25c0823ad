#include "coordinator/core/addresses.h"

#include <arpa/inet.h>

#include "common/each.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"

/* Returns its size, or 0. */
static size_t pack(const char *address, struct in6_addr *ret) {
    if (inet_pton(AF_INET, address, ret) == 1)
        return sizeof(struct in_addr);
    return inet_pton(AF_INET6, address, ret) == 1 ? sizeof(struct in6_addr) : 0;
}

void host_set_other_addresses(struct host *host, char *const *addresses, size_t count) {
    host->other_ipv4.size = host->other_ipv6.size = 0;
    for (size_t i = 0; i < count; i++) {
        struct in6_addr address;
        size_t size = pack(addresses[i], &address);
        struct packed_addresses *list =
            size == sizeof address ? &host->other_ipv6 : &host->other_ipv4;
        if (list->size >= HOST_ADDRESSES_MAX * size || g_str_equal(addresses[i], host->address))
            continue;
        list->bytes = g_realloc(list->bytes, list->size + size);
        memcpy(list->bytes + list->size, &address, size);
        list->size += size;
    }
}

static const struct packed_addresses *family_of(const struct host *host, bool is_ipv6) {
    return is_ipv6 ? &host->other_ipv6 : &host->other_ipv4;
}

bool host_has_address(const struct host *host, const char *address) {
    if (g_str_equal(address, host->address) || g_str_equal(address, host->peer_address))
        return true;
    struct in6_addr wanted;
    size_t size = pack(address, &wanted);
    const struct packed_addresses *list = family_of(host, size == sizeof wanted);
    for (size_t at = 0; size > 0 && at < list->size; at += size)
        if (memcmp(list->bytes + at, &wanted, size) == 0)
            return true;
    return false;
}

GByteArray *generation_other_addresses(const struct generation *generation,
                                       const char *store_address) {
    bool is_ipv6 = strchr(store_address, ':');
    GByteArray *all = g_byte_array_new();
    FOR_EACH (struct node, node, generation->nodes) {
        const struct packed_addresses *list =
            node->allocation ? family_of(node->allocation->host, is_ipv6) : NULL;
        if (list && list->size > 0 && all->len + list->size <= GENERATION_ADDRESS_BYTES_MAX)
            g_byte_array_append(all, list->bytes, (guint)list->size);
    }
    return all;
}
