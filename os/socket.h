/* Looks up names, opens listening sockets, and reads this machine's addresses. */
#pragma once

#include "common/address.h"

/* Blocks on DNS unless the host is numeric. Release the result with freeaddrinfo. */
int endpoint_resolve(const struct endpoint *endpoint, struct addrinfo **ret,
                     struct muster_error *err);
/* Returns a non-blocking listening socket. A port of 0 is replaced by the one chosen. */
int endpoint_listen(struct endpoint *endpoint, struct muster_error *err);
/* The same, on a free port at the address by which others know this machine. If that address is
 * not the machine's own, as behind NAT, it listens on all of them. */
int endpoint_listen_as(const char *address, struct endpoint *ret, struct muster_error *err);
/* Sends at once, and has the kernel notice within a minute when the peer has vanished. */
void socket_keep_alive(int fd);
/* Another descriptor for the same socket. */
int socket_share(int fd, struct muster_error *err);
struct address_text socket_local_address(int fd);
struct address_text socket_peer_address(int fd);
/* The name of this machine's interface that has the address, or NULL. Release with g_free. */
char *address_interface(const char *address);
bool interface_has_both_families(const char *name);
/* Those of all interfaces that are up, but for loopback and IPv6 link-local ones. Release with
 * g_strfreev. */
char **machine_addresses(void);
/* A non-blocking socket that gets a datagram when those may have changed; negative if none can. */
int machine_addresses_subscribe(void);
