#include "store/allow.h"

#include <arpa/inet.h>
#include <errno.h>
#include <glib.h>
#include <stdlib.h>

#define ADDRESS_BITS 128

/* IPv4 is kept in its mapped form, which is also how a dual-stack listener reports it. */
struct block {
    struct in6_addr address;
    unsigned prefix_bits;
};

struct allow_list {
    size_t count, singles;
    struct block blocks[]; /* The single addresses come first, in order. */
};

static struct in6_addr map_ipv4(struct in_addr address) {
    return (struct in6_addr){.s6_addr32 = {0, 0, htonl(0xffff), address.s_addr}};
}

static bool block_parse(const char *text, struct block *ret) {
    /* The zone of a link-local address, as in fe80::1%eth0, means nothing on another host. */
    g_autofree char *address = g_strndup(text, strcspn(text, "%/"));
    struct in_addr ipv4;
    bool is_ipv4 = inet_pton(AF_INET, address, &ipv4) == 1;
    if (is_ipv4)
        ret->address = map_ipv4(ipv4);
    else if (inet_pton(AF_INET6, address, &ret->address) != 1)
        return false;
    const char *slash = strchr(text, '/');
    guint64 width = is_ipv4 ? 32 : ADDRESS_BITS, bits = width;
    if (slash && !g_ascii_string_to_unsigned(slash + 1, 10, 0, width, &bits, NULL))
        return false;
    ret->prefix_bits = ADDRESS_BITS - width + bits;
    return true;
}

static bool block_contains(const struct block *block, const struct in6_addr *address) {
    unsigned whole = block->prefix_bits / 8, extra = block->prefix_bits % 8;
    if (memcmp(&block->address, address, whole) != 0)
        return false;
    return !extra || (block->address.s6_addr[whole] ^ address->s6_addr[whole]) >> (8 - extra) == 0;
}

static int compare_blocks(const void *a, const void *b) {
    const struct block *first = a, *second = b;
    return (int)second->prefix_bits - (int)first->prefix_bits
               ?: memcmp(&first->address, &second->address, sizeof first->address);
}

int allow_list_parse(char *const *entries, struct allow_list **ret, struct muster_error *err) {
    size_t count = g_strv_length((char **)entries);
    g_autofree struct allow_list *list = g_malloc(sizeof *list + count * sizeof(struct block));
    list->count = count;
    for (size_t i = 0; i < count; i++)
        if (!block_parse(entries[i], &list->blocks[i]))
            return muster_error_set(err, -EINVAL,
                                    "'%s' is not a numeric address or a block like 10.0.0.0/8",
                                    entries[i]);
    qsort(list->blocks, count, sizeof *list->blocks, compare_blocks);
    list->singles = 0;
    while (list->singles < count && list->blocks[list->singles].prefix_bits == ADDRESS_BITS)
        list->singles++;
    *ret = g_steal_pointer(&list);
    return 0;
}

void allow_list_free(struct allow_list *list) {
    g_free(list);
}

bool allow_list_admits(const struct allow_list *list, const struct sockaddr *peer) {
    if (!list)
        return true;
    struct in6_addr address = peer->sa_family == AF_INET
                                  ? map_ipv4(((const struct sockaddr_in *)peer)->sin_addr)
                                  : ((const struct sockaddr_in6 *)peer)->sin6_addr;
    struct block single = {address, ADDRESS_BITS};
    if (bsearch(&single, list->blocks, list->singles, sizeof single, compare_blocks))
        return true;
    for (size_t i = list->singles; i < list->count; i++)
        if (block_contains(&list->blocks[i], &address))
            return true;
    return false;
}
