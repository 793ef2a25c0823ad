#include "common/address.h"

#include <errno.h>
#include <glib.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>

#include "common/cleanup.h"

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

int endpoint_resolve(const struct endpoint *endpoint, struct addrinfo **ret,
                     struct muster_error *err) {
    char port[8];
    snprintf(port, sizeof port, "%u", endpoint->port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int r = getaddrinfo(endpoint->host, port, &hints, ret);
    if (r != 0)
        return muster_error_set(err, -EHOSTUNREACH, "cannot look up %s: %s", endpoint->host,
                                gai_strerror(r));
    return 0;
}

static int listen_on(const struct addrinfo *address, uint16_t *ret_port) {
    MUSTER_AUTOCLOSE int fd =
        socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int on = 1;
    struct sockaddr_in6 bound = {0}; /* sin_port and sin6_port lie at the same offset. */
    socklen_t length = sizeof bound;
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) < 0 ||
        bind(fd, address->ai_addr, address->ai_addrlen) < 0 || listen(fd, INT_MAX) < 0 ||
        getsockname(fd, (struct sockaddr *)&bound, &length) < 0)
        return -errno;
    *ret_port = ntohs(bound.sin6_port);
    return g_steal_fd(&fd);
}

int endpoint_listen(struct endpoint *endpoint, struct muster_error *err) {
    struct addrinfo *addresses = NULL;
    int r = endpoint_resolve(endpoint, &addresses, err);
    if (r < 0)
        return r;
    int fd = listen_on(addresses, &endpoint->port);
    freeaddrinfo(addresses);
    if (fd == -EADDRINUSE)
        return muster_error_set(err, fd,
                                "cannot listen on %s: the port is in use; stop what holds it or "
                                "choose another",
                                endpoint_format(endpoint).text);
    if (fd < 0)
        return muster_error_errno(err, -fd, "cannot listen on %s", endpoint_format(endpoint).text);
    return fd;
}

int endpoint_listen_as(const char *address, struct endpoint *ret, struct muster_error *err) {
    *ret = (struct endpoint){0};
    g_strlcpy(ret->host, address, sizeof ret->host);
    int fd = endpoint_listen(ret, err);
    if (fd != -EADDRNOTAVAIL)
        return fd;
    g_strlcpy(ret->host, strchr(address, ':') ? "::" : "0.0.0.0", sizeof ret->host);
    return endpoint_listen(ret, err);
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

struct address_text socket_local_address(int fd) {
    struct sockaddr_storage address = {0};
    socklen_t length = sizeof address;
    getsockname(fd, (struct sockaddr *)&address, &length);
    return address_format((struct sockaddr *)&address);
}

struct address_text socket_peer_address(int fd) {
    struct sockaddr_storage address = {0};
    socklen_t length = sizeof address;
    getpeername(fd, (struct sockaddr *)&address, &length);
    return address_format((struct sockaddr *)&address);
}

bool address_is_loopback(const char *address) {
    return g_str_has_prefix(address, "127.") || g_str_equal(address, "::1");
}

char *address_interface(const char *address) {
    struct ifaddrs *interfaces = NULL;
    if (getifaddrs(&interfaces) < 0)
        return NULL;
    char *name = NULL;
    for (const struct ifaddrs *i = interfaces; i && !name; i = i->ifa_next) {
        if (!i->ifa_addr)
            continue;
        if (g_str_equal(address_format(i->ifa_addr).text, address) ||
            (address_is_loopback(address) && (i->ifa_flags & IFF_LOOPBACK)))
            name = g_strdup(i->ifa_name);
    }
    freeifaddrs(interfaces);
    return name;
}

bool interface_has_both_families(const char *name) {
    struct ifaddrs *interfaces = NULL;
    if (getifaddrs(&interfaces) < 0)
        return false;
    bool has_v4 = false, has_v6 = false;
    for (const struct ifaddrs *i = interfaces; i; i = i->ifa_next) {
        if (i->ifa_addr && g_str_equal(i->ifa_name, name)) {
            has_v4 |= i->ifa_addr->sa_family == AF_INET;
            has_v6 |= i->ifa_addr->sa_family == AF_INET6;
        }
    }
    freeifaddrs(interfaces);
    return has_v4 && has_v6;
}

int host_name_check(const char *name, struct muster_error *err) {
    size_t length = strlen(name);
    if (length > 0 && length <= 253 && *name != '-' &&
        strspn(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._-:") == length)
        return 0;
    return muster_error_set(err, -EINVAL,
                            "'%.80s' is no host name; use up to 253 letters, digits, '.', '_', "
                            "'-' and ':', and no '-' at the start",
                            name);
}
