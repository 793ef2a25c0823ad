#include "store/allow.h"

#include <errno.h>
#include <glib.h>
#include <stdlib.h>

#include "common/address.h"

struct allow_list {
    void *packed;
    size_t packed_count;
    bool packed_is_ipv6, packed_is_sorted;
    size_t count, singles;
    struct address_block blocks[]; /* The single addresses come first, in order. */
};

static int compare_blocks(const void *a, const void *b) {
    const struct address_block *first = a, *second = b;
    return (int)second->prefix_bits - (int)first->prefix_bits
               ?: memcmp(&first->address, &second->address, sizeof first->address);
}

int allow_list_parse(char *const *entries, struct allow_list **ret, struct muster_error *err) {
    size_t count = g_strv_length((char **)entries);
    g_autofree struct allow_list *list =
        g_malloc0(sizeof *list + count * sizeof(struct address_block));
    list->count = count;
    for (size_t i = 0; i < count; i++)
        if (address_block_parse(entries[i], &list->blocks[i], err) < 0)
            return -EINVAL;
    qsort(list->blocks, count, sizeof *list->blocks, compare_blocks);
    while (list->singles < count && list->blocks[list->singles].prefix_bits == ADDRESS_BITS)
        list->singles++;
    *ret = g_steal_pointer(&list);
    return 0;
}

static size_t packed_width(const struct allow_list *list) {
    return list->packed_is_ipv6 ? sizeof(struct in6_addr) : sizeof(struct in_addr);
}

void allow_list_add_packed(struct allow_list *list, const struct packed_peers *peers) {
    g_assert(!list->packed);
    list->packed = g_memdup2(peers->bytes, peers->size);
    list->packed_is_ipv6 = peers->is_ipv6;
    list->packed_count = peers->size / packed_width(list);
}

static int compare_ipv4(const void *a, const void *b) {
    return memcmp(a, b, sizeof(struct in_addr));
}

static int compare_ipv6(const void *a, const void *b) {
    return memcmp(a, b, sizeof(struct in6_addr));
}

static bool packed_has(struct allow_list *list, const struct in6_addr *address) {
    if (list->packed_count == 0 || list->packed_is_ipv6 == IN6_IS_ADDR_V4MAPPED(address))
        return false;
    size_t width = packed_width(list);
    GCompareFunc compare = list->packed_is_ipv6 ? compare_ipv6 : compare_ipv4;
    if (!list->packed_is_sorted)
        qsort(list->packed, list->packed_count, width, compare);
    list->packed_is_sorted = true;
    return bsearch(address->s6_addr + sizeof *address - width, list->packed, list->packed_count,
                   width, compare);
}

void allow_list_free(struct allow_list *list) {
    if (list)
        g_free(list->packed);
    g_free(list);
}

bool allow_list_admits(struct allow_list *list, const struct in6_addr *address) {
    if (!list)
        return true;
    struct address_block single = {*address, ADDRESS_BITS};
    if (bsearch(&single, list->blocks, list->singles, sizeof single, compare_blocks))
        return true;
    for (size_t i = list->singles; i < list->count; i++)
        if (address_block_contains(&list->blocks[i], address))
            return true;
    return packed_has(list, address);
}
