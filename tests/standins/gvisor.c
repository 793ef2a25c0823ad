/* Preload this to see Linux as an older gVisor shows it: there is no SO_PEERNAME, SO_PEERCRED gives
 * the caller's own credentials, and /proc has no `syscall` files, and no flags or caught signals in
 * `stat`. An orphan that its keeper does not take in falls to init. Netlink lists no sockets. */
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <linux/netlink.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* As proc(5) numbers them. */
enum { STATE_FIELD = 3, FLAGS_FIELD = 9, CAUGHT_FIELD = 34 };

static int fail(int error) {
    errno = error;
    return -1;
}

int getsockopt(int fd, int level, int optname, void *optval, socklen_t *optlen) {
    if (level == SOL_SOCKET && optname == SO_PEERNAME)
        return fail(ENOPROTOOPT);
    int r = (int)syscall(SYS_getsockopt, fd, level, optname, optval, optlen);
    if (r == 0 && level == SOL_SOCKET && optname == SO_PEERCRED)
        *(struct ucred *)optval = (struct ucred){getpid(), geteuid(), getegid()};
    return r;
}

int socket(int domain, int type, int protocol) {
    if (domain == AF_NETLINK && protocol == NETLINK_SOCK_DIAG)
        return fail(EPROTONOSUPPORT);
    return (int)syscall(SYS_socket, domain, type, protocol);
}

static bool has_forked;

static void note_fork(void) {
    has_forked = true;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, note_fork);
}

/* The agent is no subreaper, though its keepers are. */
int prctl(int option, ...) {
    unsigned long words[4];
    va_list arguments;
    va_start(arguments, option);
    for (int i = 0; i < 4; i++)
        words[i] = va_arg(arguments, unsigned long);
    va_end(arguments);
    if (option == PR_SET_CHILD_SUBREAPER && !has_forked)
        return 0;
    return (int)syscall(SYS_prctl, option, words[0], words[1], words[2], words[3]);
}

static bool is_missing(const char *path) {
    return fnmatch("/proc/*/syscall", path, 0) == 0;
}

/* Closes `fd`. */
static int censor_stat(int fd) {
    char text[2048] = "";
    ssize_t length = read(fd, text, sizeof text - 1);
    close(fd);
    char *name_end = strrchr(text, ')');
    if (!name_end)
        return fail(ENOENT);
    int field = STATE_FIELD - 1;
    for (char *at = name_end; *at; at++) {
        if (*at == ' ')
            field++;
        else if (field == FLAGS_FIELD || field == CAUGHT_FIELD)
            *at = '0';
    }
    int copy = memfd_create("stat", MFD_CLOEXEC);
    return pwrite(copy, text, length, 0) == length ? copy : -1;
}

/* With 64-bit file offsets, this defines open64, which is what GLib calls. */
int open(const char *file, int oflag, ...) {
    va_list arguments;
    va_start(arguments, oflag);
    bool has_mode = (oflag & O_CREAT) || (oflag & O_TMPFILE) == O_TMPFILE;
    mode_t mode = has_mode ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    if (is_missing(file))
        return fail(ENOENT);
    int fd = (int)syscall(SYS_openat, AT_FDCWD, file, oflag, mode);
    return fd >= 0 && fnmatch("/proc/*/task/*/stat", file, 0) == 0 ? censor_stat(fd) : fd;
}

int access(const char *name, int type) {
    return is_missing(name) ? fail(ENOENT) : faccessat(AT_FDCWD, name, type, 0);
}
