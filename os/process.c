#include "os/process.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <sys/resource.h>
#include <sys/socket.h>

static struct rlimit inherited_limit;

sigset_t signals_block_all(void) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    return before;
}

void signals_restore(const sigset_t *mask) {
    pthread_sigmask(SIG_SETMASK, mask, NULL);
}

void signals_reset(void) {
    for (int signo = 1; signo < NSIG; signo++)
        signal(signo, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

unsigned long long descriptor_limit(void) {
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_NOFILE, &limit);
    return limit.rlim_cur;
}

/* From the top, where free numbers are: descriptors are handed out lowest first. */
int descriptors_check(unsigned wanted, struct muster_error *err) {
    unsigned long long limit = descriptor_limit();
    for (int fd = (int)MIN(limit, INT_MAX); wanted > 0 && fd-- > 0;)
        wanted -= fcntl(fd, F_GETFD) < 0;
    if (wanted == 0)
        return 0;
    return muster_error_set(err, -EMFILE,
                            "too few of its %llu descriptors are free; raise the limit (ulimit -n, "
                            "or LimitNOFILE)",
                            limit);
}

void descriptor_limit_raise(void) {
    if (inherited_limit.rlim_cur || getrlimit(RLIMIT_NOFILE, &inherited_limit) < 0)
        return;
    struct rlimit raised = {inherited_limit.rlim_max, inherited_limit.rlim_max};
    setrlimit(RLIMIT_NOFILE, &raised);
}

void descriptor_limit_restore(void) {
    if (inherited_limit.rlim_cur)
        setrlimit(RLIMIT_NOFILE, &inherited_limit);
}

unsigned long long descriptor_limit_inherited(void) {
    return inherited_limit.rlim_cur;
}

int descriptors_send(int socket_fd, uint8_t byte, const int *fds, size_t count) {
    g_assert(count <= DESCRIPTORS_SENT_MAX);
    size_t size = count * sizeof *fds;
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(DESCRIPTORS_SENT_MAX * sizeof *fds)];
    } control = {.room = {0}};
    control.header = (struct cmsghdr){CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(&control.header), fds, size);
    struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_SPACE(size)};
    return sendmsg(socket_fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 ? -errno : 0;
}

struct resources resources_read(void) {
    struct rlimit locked = {0};
    getrlimit(RLIMIT_MEMLOCK, &locked);
    return (struct resources){disk_room_at("/dev/shm"), (int64_t)MIN(locked.rlim_cur, INT64_MAX),
                              file_size("/dev/infiniband") >= 0};
}
