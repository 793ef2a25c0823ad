#include "os/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <stdio.h>

#include "os/cleanup.h"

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

void socket_keep_alive(int fd) {
    static const struct {
        int level, name, value;
    } options[] = {{IPPROTO_TCP, TCP_NODELAY, 1},
                   {SOL_SOCKET, SO_KEEPALIVE, 1},
                   {IPPROTO_TCP, TCP_KEEPIDLE, 20},
                   {IPPROTO_TCP, TCP_KEEPINTVL, 10},
                   {IPPROTO_TCP, TCP_KEEPCNT, 4}};
    for (size_t i = 0; i < G_N_ELEMENTS(options); i++)
        setsockopt(fd, options[i].level, options[i].name, &options[i].value, sizeof(int));
}

int socket_share(int fd, struct muster_error *err) {
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return copy < 0 ? muster_error_errno(err, errno, "cannot listen") : copy;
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

static bool is_routable(const struct sockaddr *address) {
    if (address->sa_family == AF_INET6 &&
        IN6_IS_ADDR_LINKLOCAL(&((const struct sockaddr_in6 *)address)->sin6_addr))
        return false;
    return (address->sa_family == AF_INET || address->sa_family == AF_INET6) &&
           !address_is_loopback(address_format(address).text);
}

char **machine_addresses(void) {
    g_autoptr(GStrvBuilder) addresses = g_strv_builder_new();
    struct ifaddrs *interfaces = NULL;
    if (getifaddrs(&interfaces) < 0)
        return g_strv_builder_end(addresses);
    for (const struct ifaddrs *i = interfaces; i; i = i->ifa_next)
        if (i->ifa_addr && (i->ifa_flags & IFF_UP) && is_routable(i->ifa_addr))
            g_strv_builder_add(addresses, address_format(i->ifa_addr).text);
    freeifaddrs(interfaces);
    return g_strv_builder_end(addresses);
}

int machine_addresses_subscribe(void) {
    struct sockaddr_nl groups = {AF_NETLINK, .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR |
                                                          RTMGRP_IPV6_IFADDR};
    MUSTER_AUTOCLOSE int fd =
        socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);
    if (fd < 0 || bind(fd, (struct sockaddr *)&groups, sizeof groups) < 0)
        return -errno;
    return g_steal_fd(&fd);
}
