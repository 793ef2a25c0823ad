#include "worker/code/archives.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "os/cleanup.h"
#include "os/files.h"
#include "proto/bulk/code.h"

#define KEPT_MAX_BYTES (2 * GIB)
#define KEPT_MAX_ARCHIVES 256
#define SHARES_OF_DISK 10

struct archive {
    const char *name;
    int64_t size, used_ns;
};

/* Nothing is synced, so each use checks it. */
int archives_open(const char *dir, const char *name) {
    g_autofree char *path = g_build_filename(dir, name, NULL);
    MUSTER_AUTOCLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    futimens(fd, NULL);
    return code_check(fd, name, &(struct muster_error){0}) ?: g_steal_fd(&fd);
}

static int compare_last_uses(const void *a, const void *b) {
    int64_t first = ((const struct archive *)a)->used_ns;
    int64_t second = ((const struct archive *)b)->used_ns;
    return (first < second) - (first > second);
}

/* The disk must also have room for the job's copy. */
static void make_room(const char *dir, int64_t size) {
    g_auto(GStrv) names = NULL;
    g_autoptr(GArray) all = g_array_new(FALSE, FALSE, sizeof(struct archive));
    MUSTER_AUTOCLOSE int folder = open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 || folder_list(dir, &names) < 0)
        return;
    int64_t held = 0;
    struct stat info;
    for (char **name = names; *name; name++) {
        if (fstatat(folder, *name, &info, 0) < 0)
            continue;
        struct archive archive = {*name, info.st_size,
                                  info.st_mtime * INT64_C(1000000000) + info.st_mtim.tv_nsec};
        g_array_append_val(all, archive);
        held += info.st_size;
    }
    g_array_sort(all, compare_last_uses);
    struct disk_room disk = disk_room_at(dir);
    int64_t room = KEPT_MAX_BYTES - size;
    if (disk.size > 0)
        room = MIN(room, MIN(disk.size / SHARES_OF_DISK - size, held + disk.free - 2 * size));
    for (guint i = 0; i < all->len; i++) {
        const struct archive *archive = &g_array_index(all, struct archive, i);
        if ((room -= archive->size) < 0 || i + 1 >= KEPT_MAX_ARCHIVES)
            unlinkat(folder, archive->name, 0);
    }
}

int archives_begin(const char *dir, const char *name, int64_t size, struct muster_error *err) {
    g_autofree char *path = g_build_filename(dir, name, NULL);
    folder_make(dir);
    unlink(path);
    make_room(dir, size);
    MUSTER_AUTOCLOSE int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    int cause = fd < 0 ? errno : posix_fallocate(fd, 0, size);
    if (cause == 0)
        return g_steal_fd(&fd);
    unlink(path);
    return muster_error_errno(err, cause, "cannot write %s to %s", size_format(size).text, dir);
}

int archives_finish(const char *dir, const char *name, int fd, struct muster_error *err) {
    g_autofree char *path = g_build_filename(dir, name, NULL);
    int r = code_check(fd, name, err);
    if (r < 0)
        unlink(path);
    return r;
}
