/* Keeps the other users of this machine from ports whose protocol cannot ask for proof. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <sys/types.h>

/* One end of a TCP connection, in network order. IPv4 is kept in its mapped form. */
struct socket_end {
    struct in6_addr address;
    uint32_t interface;
    uint16_t port, unused;
};

struct socket_end socket_end_of(const struct sockaddr *address);
struct socket_end socket_own_end(int fd);
struct socket_end socket_peer_end(int fd);
bool socket_end_is_here(const struct socket_end *end);

enum caller_owner { CALLER_NOT_FOUND, CALLER_TRUSTED, CALLER_OTHER };

/* Whether this machine has such a socket, and whether it is this user's or root's. Here and below,
 * `user` is one more who is trusted, or 0. */
enum caller_owner caller_owner(const struct socket_end *caller, const struct socket_end *dialled,
                               uid_t user);
/* For a caller whose address a gateway has changed, and perhaps its port: whether another user of
 * this machine has a connection that could be the one. */
bool caller_may_be_other_user(uint16_t port, const struct socket_end *dialled, uid_t user);
/* Whether an accepted TCP connection is from this user, root or another machine; true also where
 * the kernel does not tell. A local socket that is closed already has no owner, so it is not. */
bool caller_is_trusted(int fd, const struct sockaddr *peer, uid_t user);
