/* Preload this for a disk that stalls: writes and syncs of the files below $STALLED_DISK wait
 * for as long as the file $STALLED_WHILE exists. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static void wait_for_disk(int fd) {
    const char *disk = getenv("STALLED_DISK"), *flag = getenv("STALLED_WHILE");
    if (!disk || !flag || access(flag, F_OK) < 0)
        return;
    char link[64], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof path - 1) < 0 || strncmp(path, disk, strlen(disk)) != 0)
        return;
    while (access(flag, F_OK) == 0)
        usleep(10000);
}

ssize_t write(int fd, const void *buf, size_t n) {
    wait_for_disk(fd);
    return syscall(SYS_write, fd, buf, n);
}

ssize_t writev(int fd, const struct iovec *iovec, int count) {
    wait_for_disk(fd);
    return syscall(SYS_writev, fd, iovec, count);
}

int fsync(int fd) {
    wait_for_disk(fd);
    return (int)syscall(SYS_fsync, fd);
}

int fdatasync(int fildes) {
    wait_for_disk(fildes);
    return (int)syscall(SYS_fdatasync, fildes);
}
