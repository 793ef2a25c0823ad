#include "client/abort/sockets.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "client/base.h"
#include "os/cleanup.h"

static ino_t socket_inode(int fd) {
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

static int socket_option(int fd, int name) {
    int value = 0;
    getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){sizeof value});
    return value;
}

static bool describe(int fd, struct tcp_socket *ret) {
    ino_t inode = socket_inode(fd);
    if (!inode || socket_option(fd, SO_TYPE) != SOCK_STREAM)
        return false;
    /* IPv6 has its port in the same place. */
    struct sockaddr_in local = {0}, peer = {0};
    getsockname(fd, (struct sockaddr *)&local, &(socklen_t){sizeof local});
    /* Only SO_PEERNAME answers during connect, and gVisor has only getpeername. */
    if (getsockopt(fd, SOL_SOCKET, SO_PEERNAME, &peer, &(socklen_t){sizeof peer}) < 0)
        getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer});
    *ret = (struct tcp_socket){fd, inode, socket_option(fd, SO_ACCEPTCONN), ntohs(local.sin_port),
                               ntohs(peer.sin_port)};
    return local.sin_family == AF_INET || local.sin_family == AF_INET6;
}

/* The items are in order of inode. */
static size_t position(const struct socket_set *set, ino_t inode) {
    size_t low = 0, high = set->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (set->items[middle].inode < inode)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool socket_set_has(const struct socket_set *set, ino_t inode) {
    size_t at = position(set, inode);
    return at < set->count && set->items[at].inode == inode;
}

int socket_set_add(struct socket_set *set, const struct tcp_socket *socket) {
    if (socket_set_has(set, socket->inode))
        return 0;
    if (set->count == set->capacity) {
        size_t capacity = 2 * set->capacity + 16;
        struct tcp_socket *items = reallocarray(set->items, capacity, sizeof *items);
        if (!items)
            return out_of_memory();
        set->items = items;
        set->capacity = capacity;
    }
    size_t at = position(set, socket->inode);
    memmove(set->items + at + 1, set->items + at, (set->count++ - at) * sizeof *socket);
    set->items[at] = *socket;
    return 0;
}

int socket_set_scan(struct socket_set *set) {
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return system_failure(-errno, "cannot list /proc/self/fd");
    int r = 0;
    struct tcp_socket socket;
    for (struct dirent *entry; r == 0 && (entry = readdir(folder));)
        if (entry->d_name[0] != '.' && describe((int)strtol(entry->d_name, NULL, 10), &socket))
            r = socket_set_add(set, &socket);
    closedir(folder);
    return r;
}

void socket_set_clear(struct socket_set *set) {
    free(set->items);
    *set = (struct socket_set){0};
}

/* An event loop may take a failed accept for a fatal error, as Gloo's does. A caller that hangs up
 * at once is something that it must cope with. */
static void connect_once(int listener) {
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    if (getsockname(listener, (struct sockaddr *)&address, &size) < 0)
        return;
    MUSTER_AUTOCLOSE int fd =
        socket(address.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd >= 0)
        (void)connect(fd, (struct sockaddr *)&address, size);
}

void socket_interrupt(const struct tcp_socket *socket, int how) {
    /* Checked before copying too, because closing the copy of a file would drop its POSIX locks. */
    if (socket_inode(socket->fd) != socket->inode)
        return;
    /* A copy cannot change its meaning between the check and the shutdown. */
    MUSTER_AUTOCLOSE int copy = fcntl(socket->fd, F_DUPFD_CLOEXEC, 0);
    int fd = copy >= 0 ? copy : socket->fd;
    if (socket_inode(fd) != socket->inode)
        return;
    if (socket->is_listening && (fcntl(fd, F_GETFL) & O_NONBLOCK))
        connect_once(fd);
    else
        shutdown(fd, how);
}
