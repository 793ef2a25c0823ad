/* The process's TCP sockets. A descriptor can be closed and reused, so an inode is what names one.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct tcp_socket {
    int fd;
    ino_t inode;
    bool is_listening;
    uint16_t port, peer_port; /* 0 until it has one. */
};

/* Zero-initialised is empty. */
struct socket_set {
    struct tcp_socket *items;
    size_t count, capacity;
};

/* Adds those that are open now. */
int socket_set_scan(struct socket_set *set);
int socket_set_add(struct socket_set *set, const struct tcp_socket *socket);
bool socket_set_has(const struct socket_set *set, ino_t inode);
void socket_set_clear(struct socket_set *set);

/* Wakes whoever waits on it, unless its descriptor has come to mean something else. `how` is as for
 * shutdown. */
void socket_interrupt(const struct tcp_socket *socket, int how);
