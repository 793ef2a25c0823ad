/* An endpoint is what a user types. An address is numeric text without brackets or port. */
#pragma once

#include <netdb.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"

struct endpoint {
    char host[256];
    uint16_t port;
};

struct address_text {
    char text[272];
};

/* Reads "host", "host:port", "[v6]", "[v6]:port" or a bare IPv6 address. */
int endpoint_parse(const char *text, uint16_t default_port, struct endpoint *ret,
                   struct muster_error *err);
struct address_text endpoint_format(const struct endpoint *endpoint);
/* Blocks on DNS unless the host is numeric. Release the result with freeaddrinfo. */
int endpoint_resolve(const struct endpoint *endpoint, struct addrinfo **ret,
                     struct muster_error *err);
/* Returns a non-blocking listening socket. A port of 0 is replaced by the one chosen. */
int endpoint_listen(struct endpoint *endpoint, struct muster_error *err);
/* The same, on a free port at the address by which others know this machine. If that address is
 * not the machine's own, as behind NAT, it listens on all of them. */
int endpoint_listen_as(const char *address, struct endpoint *ret, struct muster_error *err);

/* Whether an agent may go by this name. */
int host_name_check(const char *name, struct muster_error *err);

/* IPv4-mapped addresses come out as plain IPv4, so equal addresses have equal text. */
struct address_text address_format(const struct sockaddr *address);
/* The canonical spelling of a numeric address; false if `text` is not one. */
bool address_normalize(const char *text, struct address_text *ret);
struct address_text socket_local_address(int fd);
struct address_text socket_peer_address(int fd);
bool address_is_loopback(const char *address);
/* The name of this machine's interface that has the address, or NULL. Release with g_free. */
char *address_interface(const char *address);
bool interface_has_both_families(const char *name);
