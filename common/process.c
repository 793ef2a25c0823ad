#include "common/process.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glib.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "common/cleanup.h"

static struct rlimit inherited_limit;

int signal_parse(const char *text, int *ret_signo, struct muster_error *err) {
    const char *name = g_ascii_strncasecmp(text, "SIG", 3) == 0 ? text + 3 : text;
    guint64 number = 0;
    g_ascii_string_to_unsigned(text, 10, 1, NSIG - 1, &number, NULL);
    for (int signo = 1; signo < NSIG; signo++) {
        const char *known = sigabbrev_np(signo);
        if (signo == (int)number || (known && g_ascii_strcasecmp(name, known) == 0)) {
            *ret_signo = signo;
            return 0;
        }
    }
    return muster_error_set(err, -EINVAL, "'%s' is not a signal; write TERM, USR1 or a number",
                            text);
}

struct signal_text signal_format(int signo) {
    struct signal_text out;
    const char *name = sigabbrev_np(signo);
    if (name)
        snprintf(out.text, sizeof out.text, "SIG%s", name);
    else
        snprintf(out.text, sizeof out.text, "signal %d", signo);
    return out;
}

sigset_t signals_block_all(void) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    return before;
}

void signals_restore(const sigset_t *mask) {
    pthread_sigmask(SIG_SETMASK, mask, NULL);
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

int state_dir_lock(const char *dir, const char *owner, struct muster_error *err) {
    g_autofree char *path = g_strdup_printf("%s/%s.lock", dir, owner);
    MUSTER_AUTOCLOSE int fd =
        g_mkdir_with_parents(dir, 0700) < 0 ? -1 : open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
        return g_steal_fd(&fd);
    if (errno == EWOULDBLOCK)
        return muster_error_set(
            err, -EBUSY, "another %s is already using %s; stop it or set --state-dir", owner, dir);
    return muster_error_errno(err, errno, "cannot use %s as the --state-dir", dir);
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk) {
    remove(path);
    return 0;
}

void remove_tree(const char *path) {
    nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}
