#include "os/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "os/cleanup.h"

#define FILE_MAX_BYTES (4 << 20)
#define TREE_DEPTH_MAX 256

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

int folder_make(const char *path) {
    return g_mkdir_with_parents(path, 0700) < 0 ? -errno : 0;
}

int folder_list(const char *path, char ***ret_names) {
    g_autoptr(GDir) folder = g_dir_open(path, 0, NULL);
    if (!folder)
        return -errno;
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    for (const char *name; (name = g_dir_read_name(folder));)
        g_strv_builder_add(names, name);
    *ret_names = g_strv_builder_end(names);
    return 0;
}

/* By descriptors, since the tree's owner could put a link in place of a folder meanwhile. */
static void remove_entry(int parent_fd, const char *name, dev_t device, int depth) {
    if (unlinkat(parent_fd, name, 0) == 0 || depth == TREE_DEPTH_MAX)
        return;
    int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct stat info;
    bool may_enter = fd >= 0 && fstat(fd, &info) == 0 && (depth == 0 || info.st_dev == device);
    DIR *folder = may_enter ? fdopendir(fd) : NULL;
    if (folder) {
        for (const struct dirent *entry; (entry = readdir(folder));)
            if (!g_str_equal(entry->d_name, ".") && !g_str_equal(entry->d_name, ".."))
                remove_entry(dirfd(folder), entry->d_name, info.st_dev, depth + 1);
        closedir(folder);
    } else {
        muster_close(&fd);
    }
    unlinkat(parent_fd, name, AT_REMOVEDIR);
}

void remove_tree(const char *path) {
    remove_entry(AT_FDCWD, path, 0, 0);
}

struct disk_room disk_room_at(const char *path) {
    struct statvfs info;
    if (statvfs(path, &info) < 0 || info.f_frsize == 0)
        return (struct disk_room){0};
    /* Some network file systems claim more than can be counted. */
    uint64_t most = (INT64_MAX / 4) / info.f_frsize;
    return (struct disk_room){(int64_t)(MIN(info.f_blocks, most) * info.f_frsize),
                              (int64_t)(MIN(info.f_bavail, most) * info.f_frsize)};
}

int64_t file_size(const char *path) {
    struct stat info;
    return stat(path, &info) < 0 ? -errno : info.st_size;
}

int64_t file_read_at(const char *path, int64_t offset, void *out, size_t room) {
    MUSTER_AUTOCLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t count = fd < 0 ? -1 : pread(fd, out, room, offset);
    return count < 0 ? -errno : count;
}

int file_write_at(const char *path, int64_t offset, struct evbuffer *bytes) {
    MUSTER_AUTOCLOSE int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0 || lseek(fd, offset, SEEK_SET) < 0)
        return -errno;
    while (evbuffer_get_length(bytes) > 0) {
        if (evbuffer_write(bytes, fd) < 0) {
            int cause = errno;
            return ftruncate(fd, offset) < 0 ? -errno : -cause;
        }
    }
    return 0;
}

int file_truncate(const char *path, int64_t size) {
    return truncate(path, size) < 0 ? -errno : 0;
}

int file_replace(const char *path, const char *text) {
    return file_replace_bytes(path, text, strlen(text));
}

int file_replace_bytes(const char *path, const void *bytes, size_t size) {
    g_autofree char *draft = g_strconcat(path, ".new", NULL);
    g_autoptr(GError) error = NULL;
    if (!g_file_set_contents_full(draft, bytes, (gssize)size, G_FILE_SET_CONTENTS_NONE, 0600,
                                  &error))
        return error->code == G_FILE_ERROR_NOSPC ? -ENOSPC : -EIO;
    return rename(draft, path) < 0 ? -errno : 0;
}

int file_save(const char *path, const void *bytes, size_t size) {
    g_autoptr(GError) error = NULL;
    if (g_file_set_contents_full(path, bytes, (gssize)size,
                                 G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE, 0600,
                                 &error))
        return 0;
    return error->code == G_FILE_ERROR_NOSPC ? -ENOSPC : -EIO;
}

int file_move(const char *from, const char *to) {
    return rename(from, to) < 0 ? -errno : 0;
}

void file_remove(const char *path) {
    unlink(path);
}

/* Reads rather than asks for the size, because the path may name a pipe or a device. */
static int read_bounded(const char *path, GString *bytes, struct muster_error *err) {
    MUSTER_AUTOCLOSE int fd = g_str_equal(path, "-") ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                                     : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return muster_error_errno(err, errno, "cannot read %s", path);
    char chunk[16384];
    for (ssize_t count; (count = read(fd, chunk, sizeof chunk)) != 0;) {
        if (count < 0)
            return muster_error_errno(err, errno, "cannot read %s", path);
        g_string_append_len(bytes, chunk, count);
        if (bytes->len > FILE_MAX_BYTES)
            return muster_error_set(err, -EFBIG, "%s is larger than the limit of %d MiB", path,
                                    FILE_MAX_BYTES >> 20);
    }
    return 0;
}

static int refuse_encoding(const char *path, struct muster_error *err) {
    return muster_error_set(err, -EILSEQ, "%s is not UTF-8 text; save it as UTF-8", path);
}

int text_read_unchecked(const char *path, char **ret_text, struct muster_error *err) {
    g_autoptr(GString) bytes = g_string_new(NULL);
    int r = read_bounded(path, bytes, err);
    if (r < 0)
        return r;
    if (strlen(bytes->str) < bytes->len)
        return refuse_encoding(path, err);
    static const char byte_order_mark[] = "\xEF\xBB\xBF";
    bool is_marked = g_str_has_prefix(bytes->str, byte_order_mark);
    *ret_text = g_strdup(bytes->str + (is_marked ? strlen(byte_order_mark) : 0));
    return 0;
}

int text_read_file(const char *path, char **ret_text, struct muster_error *err) {
    g_autofree char *text = NULL;
    int r = text_read_unchecked(path, &text, err);
    if (r < 0)
        return r;
    if (!g_utf8_validate(text, -1, NULL))
        return refuse_encoding(path, err);
    *ret_text = g_steal_pointer(&text);
    return 0;
}
