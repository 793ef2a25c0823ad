#include "worker/rank/notice_file.h"

#include <fcntl.h>
#include <glib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/disk/late_write.h"

static char *target_of(const char *path) {
    return g_strconcat(path, ".text", NULL);
}

bool notice_file_may_be_watched(const char *path) {
    struct stat link;
    return lstat(path, &link) < 0 || link.st_atime != 0;
}

static void clear_access_time(const char *path) {
    utimensat(AT_FDCWD, path, (struct timespec[]){{0}, {.tv_nsec = UTIME_OMIT}},
              AT_SYMLINK_NOFOLLOW);
}

void notice_file_reset(const char *path) {
    g_autofree char *target = target_of(path);
    late_write_cancel(target);
    late_write_cancel(path);
    unlink(target);
    struct stat link;
    if (lstat(path, &link) < 0 || !S_ISLNK(link.st_mode)) {
        unlink(path);
        if (symlink(target, path) < 0)
            return;
    }
    clear_access_time(path);
    /* A trial, for a file system that keeps no access times. */
    stat(path, &(struct stat){0});
    if (notice_file_may_be_watched(path))
        clear_access_time(path);
    else
        utimensat(AT_FDCWD, path, NULL, AT_SYMLINK_NOFOLLOW);
}

int notice_file_write(const char *path, const char *text, uid_t owner) {
    g_autofree char *target = target_of(path);
    g_autofree char *draft = g_strconcat(path, ".new", NULL);
    struct stat link;
    bool has_link = lstat(path, &link) == 0 && S_ISLNK(link.st_mode);
    return late_write(has_link ? target : path, draft, text, owner);
}
