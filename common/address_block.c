#include "common/address_block.h"

#include <arpa/inet.h>
#include <errno.h>
#include <glib.h>

struct in6_addr address_map_ipv4(struct in_addr address) {
    return (struct in6_addr){.s6_addr32 = {0, 0, htonl(0xffff), address.s_addr}};
}

static bool parse(const char *text, struct address_block *ret) {
    /* The zone of a link-local address, as in fe80::1%eth0, means nothing on another host. */
    g_autofree char *address = g_strndup(text, strcspn(text, "%/"));
    struct in_addr ipv4;
    bool is_ipv4 = inet_pton(AF_INET, address, &ipv4) == 1;
    if (is_ipv4)
        ret->address = address_map_ipv4(ipv4);
    else if (inet_pton(AF_INET6, address, &ret->address) != 1)
        return false;
    const char *slash = strchr(text, '/');
    guint64 width = is_ipv4 ? 32 : ADDRESS_BITS, bits = width;
    if (slash && !g_ascii_string_to_unsigned(slash + 1, 10, 0, width, &bits, NULL))
        return false;
    ret->prefix_bits = ADDRESS_BITS - width + bits;
    return true;
}

int address_block_parse(const char *text, struct address_block *ret, struct muster_error *err) {
    if (!parse(text, ret))
        return muster_error_set(err, -EINVAL,
                                "'%s' is not a numeric address or a block like 10.0.0.0/8", text);
    return 0;
}

bool address_block_contains(const struct address_block *block, const struct in6_addr *address) {
    unsigned whole = block->prefix_bits / 8, extra = block->prefix_bits % 8;
    if (memcmp(&block->address, address, whole) != 0)
        return false;
    return !extra || (block->address.s6_addr[whole] ^ address->s6_addr[whole]) >> (8 - extra) == 0;
}
