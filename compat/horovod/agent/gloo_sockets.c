#include "compat/horovod/agent/gloo_sockets.h"

#include <errno.h>
#include <glib.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "os/cleanup.h"

/* A socket address, and a sequence number. */
#define GLOO_ADDRESS_BYTES (sizeof(struct sockaddr_storage) + sizeof(ssize_t))
#define PROCESSES_MAX 256

/* IPv6 has its port in the same place. */
void gloo_ports_add(struct gloo_ports *ports, const uint8_t *addresses, size_t size) {
    for (size_t at = 0; at + GLOO_ADDRESS_BYTES <= size; at += GLOO_ADDRESS_BYTES) {
        struct sockaddr_in address;
        memcpy(&address, addresses + at, sizeof address);
        ports->bits[ntohs(address.sin_port) / 8] |= 1 << ntohs(address.sin_port) % 8;
    }
}

static bool has_port(const struct gloo_ports *ports, const struct sockaddr_in *address) {
    return (address->sin_family == AF_INET || address->sin_family == AF_INET6) &&
           ports->bits[ntohs(address->sin_port) / 8] >> ntohs(address->sin_port) % 8 & 1;
}

static bool has_timeout(int fd, int option) {
    struct timeval timeout = {0};
    getsockopt(fd, SOL_SOCKET, option, &timeout, &(socklen_t){sizeof timeout});
    return timeout.tv_sec > 0;
}

/* A socket of the user's may have such a port by chance, but hardly both time-outs as well. */
static bool is_gloos(int fd, const struct gloo_ports *ports) {
    struct sockaddr_in own = {0}, peer = {0};
    return getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}) == 0 &&
           getsockname(fd, (struct sockaddr *)&own, &(socklen_t){sizeof own}) == 0 &&
           (has_port(ports, &own) || has_port(ports, &peer)) && has_timeout(fd, SO_RCVTIMEO) &&
           has_timeout(fd, SO_SNDTIMEO);
}

static int shut_in_process(pid_t pid, const struct gloo_ports *ports) {
    MUSTER_AUTOCLOSE int process = (int)syscall(SYS_pidfd_open, pid, 0);
    if (process < 0)
        return errno == ESRCH ? 0 : -errno;
    g_autofree char *folder = g_strdup_printf("/proc/%d/fd", pid);
    g_autoptr(GDir) descriptors = g_dir_open(folder, 0, NULL);
    int count = 0;
    for (const char *name; descriptors && (name = g_dir_read_name(descriptors));) {
        /* Closing the copy of a file could wait for its file system. */
        g_autofree char *path = g_build_filename(folder, name, NULL);
        g_autofree char *target = g_file_read_link(path, NULL);
        if (!target || !g_str_has_prefix(target, "socket:"))
            continue;
        MUSTER_AUTOCLOSE int fd = (int)syscall(SYS_pidfd_getfd, process, strtol(name, NULL, 10), 0);
        if (fd < 0 && errno != EBADF && errno != ESRCH)
            return -errno;
        count += fd >= 0 && is_gloos(fd, ports) && shutdown(fd, SHUT_RDWR) == 0;
    }
    return count;
}

static void add_children(GArray *pids, pid_t pid) {
    g_autofree char *path = g_strdup_printf("/proc/%d/task/%d/children", pid, pid);
    g_autofree char *list = NULL;
    if (!g_file_get_contents(path, &list, NULL, NULL))
        return;
    pid_t child;
    for (char *next = list; (child = (pid_t)strtol(next, &next, 10)) > 0;)
        g_array_append_val(pids, child);
}

int gloo_sockets_shut(pid_t pid, const struct gloo_ports *ports) {
    g_autoptr(GArray) pids = g_array_new(FALSE, FALSE, sizeof pid);
    g_array_append_val(pids, pid);
    int r = 0;
    for (guint i = 0; r == 0 && i < MIN(pids->len, PROCESSES_MAX); i++) {
        r = shut_in_process(g_array_index(pids, pid_t, i), ports);
        add_children(pids, g_array_index(pids, pid_t, i));
    }
    return r;
}
