#include "os/archive/tar.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>

#include "os/library/load.h"

#define BLOCK_BYTES (256 << 10)

// clang-format off
#define FUNCTIONS(X, prefix) \
    X(prefix, free) \
    X(prefix, error_string) \
    X(prefix, write_new) \
    X(prefix, write_set_format_gnutar) \
    X(prefix, write_set_bytes_per_block) \
    X(prefix, write_set_bytes_in_last_block) \
    X(prefix, write_open_fd) \
    X(prefix, write_header) \
    X(prefix, write_data) \
    X(prefix, write_close) \
    X(prefix, read_new) \
    X(prefix, read_support_format_tar) \
    X(prefix, read_open_fd) \
    X(prefix, read_next_header2) \
    X(prefix, read_data_block) \
    X(prefix, entry_new) \
    X(prefix, entry_clear) \
    X(prefix, entry_free) \
    X(prefix, entry_copy_pathname) \
    X(prefix, entry_copy_symlink) \
    X(prefix, entry_set_mode) \
    X(prefix, entry_set_size) \
    X(prefix, entry_pathname) \
    X(prefix, entry_symlink) \
    X(prefix, entry_hardlink) \
    X(prefix, entry_mode) \
    X(prefix, entry_size) \
    X(prefix, entry_sparse_count)
// clang-format on
LIBRARY_DEFINE(archive, "libarchive.so.13", "libarchive13", FUNCTIONS)

struct tar {
    struct archive *handle;
    struct archive_entry *entry;
    char *path;   /* Of the entry that was read last. */
    char *buffer; /* For writing. */
};

static int fail(const Tar *tar, struct muster_error *err) {
    return muster_error_set(err, -EIO, "%s",
                            archive.error_string(tar->handle) ?: "the archive is damaged");
}

static Tar *tar_new(struct archive *handle) {
    Tar *tar = g_new(Tar, 1);
    *tar = (Tar){handle, archive.entry_new()};
    if (!handle || !tar->entry)
        g_error("out of memory");
    return tar;
}

Tar *tar_create(int fd, struct muster_error *err) {
    if (library_load(&archive_library, err) < 0)
        return NULL;
    g_autoptr(Tar) tar = tar_new(archive.write_new());
    tar->buffer = g_malloc(BLOCK_BYTES);
    /* GNU's format takes a name's bytes as they are, whatever the locale. */
    if (archive.write_set_format_gnutar(tar->handle) == ARCHIVE_OK &&
        archive.write_set_bytes_per_block(tar->handle, BLOCK_BYTES) == ARCHIVE_OK &&
        archive.write_set_bytes_in_last_block(tar->handle, 1) == ARCHIVE_OK &&
        archive.write_open_fd(tar->handle, fd) == ARCHIVE_OK)
        return g_steal_pointer(&tar);
    fail(tar, err);
    return NULL;
}

Tar *tar_open(int fd, struct muster_error *err) {
    if (library_load(&archive_library, err) < 0)
        return NULL;
    g_autoptr(Tar) tar = tar_new(archive.read_new());
    lseek(fd, 0, SEEK_SET);
    if (archive.read_support_format_tar(tar->handle) == ARCHIVE_OK &&
        archive.read_open_fd(tar->handle, fd, BLOCK_BYTES) == ARCHIVE_OK)
        return g_steal_pointer(&tar);
    fail(tar, err);
    return NULL;
}

void tar_free(Tar *tar) {
    archive.free(tar->handle);
    archive.entry_free(tar->entry);
    g_free(tar->path);
    g_free(tar->buffer);
    g_free(tar);
}

int tar_add(Tar *tar, const struct tar_entry *entry, int fd, struct muster_error *err) {
    static const mode_t modes[] = {
        [TAR_FOLDER] = S_IFDIR | 0755, [TAR_FILE] = S_IFREG | 0644, [TAR_LINK] = S_IFLNK | 0777};
    archive.entry_clear(tar->entry);
    archive.entry_copy_pathname(tar->entry, entry->path);
    archive.entry_copy_symlink(tar->entry, entry->target);
    archive.entry_set_mode(tar->entry, modes[entry->kind] | (entry->is_executable ? 0111 : 0));
    archive.entry_set_size(tar->entry, entry->size);
    if (archive.write_header(tar->handle, tar->entry) != ARCHIVE_OK)
        return fail(tar, err);
    for (int64_t left = entry->size, count = 1; left > 0 && count > 0; left -= count) {
        if ((count = read(fd, tar->buffer, MIN(left, BLOCK_BYTES))) < 0)
            return muster_error_errno(err, errno, "cannot read %s", entry->path);
        if (archive.write_data(tar->handle, tar->buffer, count) != count)
            return fail(tar, err);
    }
    return 0;
}

int tar_finish(Tar *tar, struct muster_error *err) {
    return archive.write_close(tar->handle) == ARCHIVE_OK ? 0 : fail(tar, err);
}

static bool stays_inside(const char *path) {
    g_auto(GStrv) parts = g_strsplit(path, "/", -1);
    for (char **part = parts; *part; part++)
        if (!**part || g_str_equal(*part, ".") || g_str_equal(*part, ".."))
            return false;
    return *path && strlen(path) < PATH_MAX;
}

int tar_next(Tar *tar, struct tar_entry *ret, struct muster_error *err) {
    int r = archive.read_next_header2(tar->handle, tar->entry);
    if (r != ARCHIVE_OK)
        return r == ARCHIVE_EOF ? 0 : fail(tar, err);
    mode_t mode = archive.entry_mode(tar->entry);
    const char *path = archive.entry_pathname(tar->entry) ?: "";
    const char *target = archive.entry_symlink(tar->entry);
    g_free(tar->path);
    tar->path = g_strndup(path, strlen(path) - (S_ISDIR(mode) && g_str_has_suffix(path, "/")));
    if (!stays_inside(tar->path))
        return muster_error_set(err, -EINVAL,
                                "the archive names %.200s, which is outside its folder", path);
    if (!(S_ISDIR(mode) || S_ISREG(mode) || (S_ISLNK(mode) && target)) ||
        archive.entry_hardlink(tar->entry) || archive.entry_sparse_count(tar->entry) > 0)
        return muster_error_set(err, -EINVAL, "%.200s is not a plain file, folder or symbolic link",
                                path);
    *ret = (struct tar_entry){S_ISDIR(mode)   ? TAR_FOLDER
                              : S_ISREG(mode) ? TAR_FILE
                                              : TAR_LINK,
                              tar->path, (char *)target, archive.entry_size(tar->entry),
                              mode & S_IXUSR};
    return 1;
}

int tar_extract(Tar *tar, int fd, struct muster_error *err) {
    const char *bytes = NULL;
    size_t size = 0;
    int r;
    while ((r = archive.read_data_block(tar->handle, (const void **)&bytes, &size,
                                        &(la_int64_t){0})) == ARCHIVE_OK)
        for (ssize_t count; size > 0; bytes += count, size -= count)
            if ((count = write(fd, bytes, size)) < 0)
                return muster_error_errno(err, errno, "cannot write %.200s", tar->path);
    return r == ARCHIVE_EOF ? 0 : fail(tar, err);
}
