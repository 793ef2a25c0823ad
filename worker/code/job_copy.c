#include "worker/code/job_copy.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/text.h"
#include "os/archive/tar.h"
#include "os/cleanup.h"
#include "os/files.h"
#include "proto/bulk/code.h"

/* A file has this name until it is whole, or half of one could be taken for the job's own. */
#define DRAFT_NAME ".muster-unpacking"
/* Unpacked files are dated this far back, so no write by the job can give one the same time. */
#define BACKDATE_SECONDS 4
#define NAMES_SHOWN 5
#define DEPTH_MAX 64

G_DEFINE_AUTOPTR_CLEANUP_FUNC(DIR, closedir)

/* libarchive's own writer goes by the working directory and the umask, which all threads share. */
static int open_folder(int at, const char *name) {
    return openat(at, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static int open_parent(int top, const char *path, const char **ret_name) {
    int fd = open_folder(top, ".");
    for (const char *slash; fd >= 0 && (slash = strchr(path, '/')); path = slash + 1) {
        g_autofree char *name = g_strndup(path, slash - path);
        MUSTER_AUTOCLOSE int above = fd;
        fd = open_folder(above, name);
    }
    *ret_name = path;
    return fd;
}

static bool has_date(const struct stat *info, time_t unpacked) {
    return !S_ISDIR(info->st_mode) && info->st_mtime == unpacked && info->st_mtim.tv_nsec == 0;
}

/* A job can put a file's date back, as `cp -p` and `mv` do, but not its ctime. The list gets the
 * files' date once they are all there, so its own ctime then says when the job's changes begin. */
static bool is_as_unpacked(const struct stat *info, const struct stat *list, time_t unpacked) {
    bool is_later = info->st_ctime == list->st_ctime ? info->st_ctim.tv_nsec > list->st_ctim.tv_nsec
                                                     : info->st_ctime > list->st_ctime;
    return has_date(info, unpacked) && !(has_date(list, unpacked) && is_later);
}

static bool is_taken(int top, const char *path) {
    return fstatat(top, path, &(struct stat){0}, AT_SYMLINK_NOFOLLOW) == 0;
}

/* The time that the files get, and then their paths. Each ends in a NUL. */
static int write_list(const char *path, int top, int archive_fd, time_t unpacked,
                      struct muster_error *err) {
    g_autoptr(GString) list = g_string_new(NULL);
    g_string_printf(list, "%lld%c", (long long)unpacked, '\0');
    g_autoptr(Tar) tar = tar_open(archive_fd, err);
    struct tar_entry entry;
    int r = -EIO;
    for (int count = 0; tar && (r = tar_next(tar, &entry, err)) > 0; count++) {
        if (count == CODE_MAX_FILES)
            return muster_error_set(err, -EFBIG, "the archive has too many files");
        if (entry.kind != TAR_FOLDER && !is_taken(top, entry.path))
            g_string_append_len(list, entry.path, (gssize)strlen(entry.path) + 1);
    }
    if (r == 0 && (r = file_save(path, list->str, list->len)) < 0)
        return muster_error_errno(err, -r, "cannot write %s", path);
    return r;
}

static int write_draft(int top, Tar *tar, const struct tar_entry *entry, struct muster_error *err) {
    if (entry->kind == TAR_LINK)
        return symlinkat(entry->target, top, DRAFT_NAME) < 0
                   ? muster_error_errno(err, errno, "cannot make %.200s", entry->path)
                   : 0;
    MUSTER_AUTOCLOSE int fd = openat(top, DRAFT_NAME, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                                     entry->is_executable ? 0755 : 0644);
    return fd < 0 ? muster_error_errno(err, errno, "cannot make %.200s", entry->path)
                  : tar_extract(tar, fd, err);
}

static int unpack_entry(int top, Tar *tar, const struct tar_entry *entry, time_t unpacked,
                        struct muster_error *err) {
    const char *name = NULL;
    struct stat info;
    MUSTER_AUTOCLOSE int parent = open_parent(top, entry->path, &name);
    if (parent >= 0 && fstatat(parent, name, &info, AT_SYMLINK_NOFOLLOW) == 0)
        return 0;
    /* An earlier run of the job has put something else in the folder's place. */
    if (parent < 0 && (errno == ENOTDIR || errno == ELOOP))
        return 0;
    if (parent >= 0 && entry->kind == TAR_FOLDER && mkdirat(parent, name, 0755) == 0)
        return 0;
    if (parent >= 0 && entry->kind != TAR_FOLDER) {
        const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {unpacked}};
        int r = write_draft(top, tar, entry, err);
        if (r < 0 || (utimensat(top, DRAFT_NAME, times, AT_SYMLINK_NOFOLLOW) == 0 &&
                      renameat(top, DRAFT_NAME, parent, name) == 0))
            return r;
    }
    return muster_error_errno(err, errno, "cannot make %.200s", entry->path);
}

int job_copy_unpack(const struct job_copy *copy, int archive_fd, struct muster_error *err) {
    g_free(job_copy_put_away(copy->dir));
    /* Even, since some file systems know no other seconds. */
    time_t unpacked = (time(NULL) - BACKDATE_SECONDS) / 2 * 2;
    int r = folder_make(copy->dir);
    MUSTER_AUTOCLOSE int top = r < 0 ? -1 : open_folder(AT_FDCWD, copy->dir);
    if (top < 0)
        return muster_error_errno(err, r < 0 ? -r : errno, "cannot make %s", copy->dir);
    g_autofree char *list = g_strconcat(copy->dir, JOB_COPY_LIST_SUFFIX, NULL);
    if ((r = write_list(list, top, archive_fd, unpacked, err)) < 0)
        return r;
    g_autoptr(Tar) tar = tar_open(archive_fd, err);
    r = tar ? 0 : -EIO;
    /* Not as root, since the account can change the folder meanwhile. */
    const struct account *account = copy->account;
    if (account &&
        (fchown(top, account->uid, account->gid) < 0 || account_become_for_files(account) < 0))
        r = muster_error_errno(err, errno, "cannot give %s to %s", copy->dir, account->name);
    for (struct tar_entry entry; r == 0 && (r = tar_next(tar, &entry, err)) > 0;)
        r = copy->is_unwanted ? muster_error_set(err, -ECANCELED, "the job has left")
                              : unpack_entry(top, tar, &entry, unpacked, err);
    if (account)
        account_leave_for_files();
    if (r == 0 && utimensat(AT_FDCWD, list, (struct timespec[]){{unpacked}, {unpacked}}, 0) < 0)
        return muster_error_errno(err, errno, "cannot write %s", list);
    return r;
}

static void remove_unpacked(int top, const char *list, size_t size, const struct stat *list_info) {
    time_t unpacked = g_ascii_strtoll(list, NULL, 10);
    unlinkat(top, DRAFT_NAME, 0);
    for (const char *path = list + strlen(list) + 1; path < list + size; path += strlen(path) + 1) {
        const char *name = NULL;
        struct stat info;
        MUSTER_AUTOCLOSE int parent = open_parent(top, path, &name);
        if (parent >= 0 && fstatat(parent, name, &info, AT_SYMLINK_NOFOLLOW) == 0 &&
            is_as_unpacked(&info, list_info, unpacked))
            unlinkat(parent, name, 0);
    }
}

struct findings {
    GString *names;
    int64_t count, bytes;
    dev_t device; /* What the job has mounted there is left alone. */
};

/* Removes empty folders and Python's caches, and counts the rest. `path` is "" or ends in "/". */
static void survey(int fd, const char *path, int depth, struct findings *found) {
    g_autoptr(DIR) folder = fdopendir(fd);
    for (const struct dirent *item; folder && (item = readdir(folder));) {
        const char *name = item->d_name;
        struct stat info;
        if (g_str_equal(name, ".") || g_str_equal(name, "..") ||
            fstatat(fd, name, &info, AT_SYMLINK_NOFOLLOW) < 0 ||
            (g_str_has_suffix(path, "__pycache__/") && strstr(name, ".pyc") &&
             unlinkat(fd, name, 0) == 0))
            continue;
        bool is_ours = S_ISDIR(info.st_mode) && info.st_dev == found->device && depth < DEPTH_MAX;
        int inner = is_ours ? open_folder(fd, name) : -1;
        if (inner >= 0) {
            g_autofree char *inner_path = g_strconcat(path, name, "/", NULL);
            survey(inner, inner_path, depth + 1, found);
            unlinkat(fd, name, AT_REMOVEDIR);
            continue;
        }
        if (found->count++ < NAMES_SHOWN)
            g_string_append_printf(found->names, "%s%s%s", found->count > 1 ? ", " : "", path,
                                   name);
        found->bytes += info.st_size;
    }
}

char *job_copy_put_away(const char *dir) {
    g_autofree char *list_path = g_strconcat(dir, JOB_COPY_LIST_SUFFIX, NULL), *list = NULL;
    g_autoptr(GString) names = g_string_new(NULL);
    struct findings found = {names};
    gsize size = 0;
    int top = open_folder(AT_FDCWD, dir);
    struct stat info;
    if (top >= 0 && stat(list_path, &info) == 0 &&
        g_file_get_contents(list_path, &list, &size, NULL))
        remove_unpacked(top, list, size, &info);
    found.device = top >= 0 && fstat(top, &info) == 0 ? info.st_dev : 0;
    if (top >= 0)
        survey(top, "", 0, &found);
    rmdir(dir);
    unlink(list_path);
    if (found.count == 0)
        return NULL;
    g_autofree char *told =
        g_strdup_printf("the job wrote %" G_GINT64_FORMAT
                        " file%s (%s) in its working folder, kept on this host in "
                        "%s: %s%s",
                        found.count, plural(found.count), size_format(found.bytes).text, dir,
                        names->str, found.count > NAMES_SHOWN ? ", ..." : "");
    return text_one_line(told);
}
