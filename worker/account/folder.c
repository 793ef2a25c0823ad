#include "worker/account/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <glib.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "os/cleanup.h"
#include "os/files.h"

/* Not /tmp or /run, which are often in memory or allow no programs. */
#define TEMPLATE "/var/tmp/muster-XXXXXX"
#define ENTRY "accounts"
#define PASS_ONLY 0711
#define READ_MAX_BYTES (4 << 20)

/* Once the folder in /var/tmp has been cleared away, anyone may have made one of that name. */
static int open_roots_folder(const char *entry, char **ret_path) {
    g_autofree char *target = g_file_read_link(entry, NULL);
    g_autofree char *parent = g_path_get_dirname(entry);
    g_autofree char *path = g_canonicalize_filename(target ?: entry, parent);
    MUSTER_AUTOCLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct stat info;
    if (fd < 0 || fstat(fd, &info) < 0)
        return -errno;
    if (info.st_uid != 0 || info.st_mode & (S_IWGRP | S_IWOTH))
        return -EPERM;
    *ret_path = g_steal_pointer(&path);
    return g_steal_fd(&fd);
}

static bool is_temporary(const char *path) {
    return path && strlen(path) == strlen(TEMPLATE) &&
           strncmp(path, TEMPLATE, strcspn(TEMPLATE, "X")) == 0;
}

static int open_or_make(const char *entry, char **ret_path) {
    int fd = open_roots_folder(entry, ret_path);
    g_autofree char *target = g_file_read_link(entry, NULL);
    if (fd >= 0 || !(target ? is_temporary(target) : fd == -ENOENT))
        return fd;
    char made[] = TEMPLATE;
    file_remove(entry);
    return !mkdtemp(made) || symlink(made, entry) < 0 ? -errno : open_roots_folder(entry, ret_path);
}

/* It takes no right away, since the folder may be an admin's own. */
static bool make_passable(const char *path) {
    struct stat info;
    return folder_make(path) == 0 && stat(path, &info) == 0 &&
           chmod(path, (info.st_mode & ALLPERMS) | PASS_ONLY) == 0;
}

/* Otherwise ranks would go without hooks and notices, and nobody would be told. */
static bool all_can_reach(const char *path) {
    g_autofree char *parent = g_path_get_dirname(path);
    struct stat info;
    return g_str_equal(parent, path) ||
           (stat(parent, &info) == 0 && info.st_mode & S_IXOTH && all_can_reach(parent));
}

struct accounts_folder *accounts_folder_open(const char *state_dir, struct muster_error *err) {
    struct accounts_folder *folder = g_new0(struct accounts_folder, 1);
    g_autofree char *absolute = g_canonicalize_filename(state_dir, NULL);
    folder->entry = g_build_filename(absolute, ENTRY, NULL);
    int r = folder->lock_fd = open_or_make(folder->entry, &folder->path);
    if (folder->path && !all_can_reach(folder->path)) {
        r = -EACCES;
    } else if (folder->path) {
        flock(folder->lock_fd, LOCK_SH | LOCK_NB); /* systemd-tmpfiles then leaves it alone. */
        folder->jobs_dir = g_build_filename(folder->path, "running", NULL);
        folder->copies_dir = g_build_filename(folder->path, "work", NULL);
        remove_tree(folder->jobs_dir);
        if (make_passable(folder->path) && make_passable(folder->jobs_dir) &&
            make_passable(folder->copies_dir))
            return folder;
        r = -errno;
    }
    muster_error_format(err,
                        "cannot use %s for users' files: %s; make it a link to an empty folder "
                        "that all can reach and only root can write to",
                        folder->entry, g_strerror(-r));
    accounts_folder_close(folder);
    return NULL;
}

struct accounts_folder *accounts_folder_reopen(const char *state_dir) {
    g_autofree char *entry = g_build_filename(state_dir, ENTRY, NULL);
    return geteuid() == 0 && file_size(entry) >= 0
               ? accounts_folder_open(state_dir, &(struct muster_error){0})
               : NULL;
}

void accounts_folder_close(struct accounts_folder *folder) {
    if (!folder)
        return;
    if (folder->jobs_dir) {
        rmdir(folder->jobs_dir);
        rmdir(folder->copies_dir);
    }
    if (is_temporary(folder->path) && rmdir(folder->path) == 0)
        unlink(folder->entry);
    muster_close(&folder->lock_fd);
    g_free(folder->path);
    g_free(folder->jobs_dir);
    g_free(folder->copies_dir);
    g_free(folder->entry);
    g_free(folder);
}

/* No user can reach any of it until the last step. */
int account_open_job_folder(const struct account *account, const char *dir) {
    g_autofree char *own = g_build_filename(dir, ACCOUNT_OWN_FOLDER, NULL);
    int r = folder_make(own);
    FTS *tree = fts_open((char *[]){(char *)dir, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    if (!tree)
        return -errno;
    for (const FTSENT *entry; r == 0 && (entry = fts_read(tree));)
        if (entry->fts_level > FTS_ROOTLEVEL &&
            lchown(entry->fts_path, account->uid, account->gid) < 0)
            r = -errno;
    fts_close(tree);
    return r == 0 && chmod(dir, PASS_ONLY) < 0 ? -errno : r;
}

/* It may be a link to what only root can read, or a pipe that would never open. */
char *account_read_file(const struct account *account, const char *path) {
    MUSTER_AUTOCLOSE int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct stat info;
    if (fd < 0 || fstat(fd, &info) < 0 || !S_ISREG(info.st_mode) || info.st_uid != account->uid ||
        info.st_size > READ_MAX_BYTES)
        return NULL;
    g_autofree char *text = g_malloc0(info.st_size + 1);
    return read(fd, text, info.st_size) < 0 ? NULL : g_steal_pointer(&text);
}
