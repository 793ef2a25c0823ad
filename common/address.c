#include "common/address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <glib.h>
#include <stdio.h>

int endpoint_parse(const char *text, uint16_t default_port, struct endpoint *ret,
                   struct muster_error *err) {
    g_autofree char *copy = g_strstrip(g_strdup(text));
    char *host = copy, *port = NULL;
    char *bracket = strchr(copy, ']'), *colon = strchr(copy, ':');
    if (*copy == '[' && bracket && (!bracket[1] || bracket[1] == ':')) {
        host++;
        port = bracket[1] ? bracket + 2 : NULL;
        *bracket = '\0';
    } else if (colon && colon == strrchr(copy, ':')) {
        port = colon + 1;
        *colon = '\0';
    }
    guint64 number = default_port;
    struct address_text numeric;
    if (!*host || strlen(host) >= sizeof ret->host || strpbrk(host, "[]/ ") ||
        (strchr(host, ':') && !address_normalize(host, &numeric)) ||
        (port && !g_ascii_string_to_unsigned(port, 10, 0, UINT16_MAX, &number, NULL)))
        return muster_error_set(err, -EINVAL,
                                "'%s' is not an address; write HOST:PORT or [IPV6]:PORT", text);
    /* getaddrinfo would read 29300 as the address 0.0.114.116. */
    if (!port && g_ascii_string_to_unsigned(host, 10, 1, UINT16_MAX, NULL, NULL))
        return muster_error_set(err, -EINVAL, "'%s' is only a port; write HOST:%s", text, host);
    g_strlcpy(ret->host, host, sizeof ret->host);
    ret->port = (uint16_t)number;
    return 0;
}

struct address_text endpoint_format(const struct endpoint *endpoint) {
    struct address_text out;
    snprintf(out.text, sizeof out.text, strchr(endpoint->host, ':') ? "[%s]:%u" : "%s:%u",
             endpoint->host, endpoint->port);
    return out;
}

int endpoint_list_parse(const char *text, uint16_t default_port, struct endpoint_list *ret,
                        struct muster_error *err) {
    g_auto(GStrv) parts = g_strsplit(text, ",", -1);
    *ret = (struct endpoint_list){MAX(g_strv_length(parts), 1)};
    if (ret->count > ENDPOINTS_MAX)
        return muster_error_set(err, -EINVAL, "give at most %d addresses", ENDPOINTS_MAX);
    for (size_t i = 0; i < ret->count; i++)
        if (endpoint_parse(parts[i] ?: "", default_port, &ret->at[i], err) < 0)
            return -EINVAL;
    return 0;
}

struct address_text address_format(const struct sockaddr *address) {
    struct address_text out = {""};
    socklen_t length =
        address->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
    getnameinfo(address, length, out.text, sizeof out.text, NULL, 0, NI_NUMERICHOST);
    static const char mapped[] = "::ffff:";
    if (g_str_has_prefix(out.text, mapped) && strchr(out.text, '.')) {
        memmove(out.text, out.text + strlen(mapped), sizeof out.text - strlen(mapped));
        *strchrnul(out.text, '%') = '\0'; /* IPv4 has no zones. */
    }
    return out;
}

bool address_normalize(const char *text, struct address_text *ret) {
    /* getaddrinfo would read a host named "7" or "10.1" as an address. */
    if (!strchr(text, ':') && !g_hostname_is_ip_address(text))
        return false;
    /* The kernel would ignore all that follows a colon in a zone, as in fe80::1%eth0:2. */
    if (strchr(strchrnul(text, '%'), ':'))
        return false;
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST}, *found = NULL;
    if (getaddrinfo(text, NULL, &hints, &found) != 0)
        return false;
    *ret = address_format(found->ai_addr);
    freeaddrinfo(found);
    return true;
}

bool address_is_loopback(const char *address) {
    return g_str_has_prefix(address, "127.") || g_str_equal(address, "::1");
}

int host_name_check(const char *name, struct muster_error *err) {
    size_t length = strlen(name);
    if (length > 0 && length <= 253 && *name != '-' &&
        strspn(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._-:") == length)
        return 0;
    return muster_error_set(err, -EINVAL,
                            "'%.80s' is not a host name; use up to 253 letters, digits, '.', '_', "
                            "'-' and ':', and no '-' at the start",
                            name);
}

struct in6_addr address_map_ipv4(struct in_addr address) {
    return (struct in6_addr){.s6_addr32 = {0, 0, htonl(0xffff), address.s_addr}};
}

static bool read_block(const char *text, struct address_block *ret) {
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
    if (!read_block(text, ret))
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
