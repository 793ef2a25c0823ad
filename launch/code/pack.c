#include "launch/code/pack.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/each.h"
#include "launch/code/listing.h"
#include "os/cleanup.h"
#include "os/log.h"
#include "proto/bulk/code.h"

#define TRIES 3

static int refuse_change(const char *path, struct muster_error *err) {
    return muster_error_set(err, -EAGAIN,
                            "%s changes while it is read; wait until it is written, or list it in "
                            ".musterignore",
                            path);
}

/* It may have changed since it was listed, as a log does, but not while it is read. */
static int add_file(Tar *tar, const char *dir, struct tar_entry entry, int64_t *room,
                    struct muster_error *err) {
    g_autofree char *path = g_build_filename(dir, entry.path, NULL);
    MUSTER_AUTOCLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0 && errno != ENOENT)
        return muster_error_set(err, -EIO,
                                "cannot read %s: %m; if the job does not need it, list it in "
                                ".musterignore",
                                path);
    struct stat before, after;
    if (fd < 0 || fstat(fd, &before) < 0 || !S_ISREG(before.st_mode) ||
        (*room -= entry.size = before.st_size) < 0)
        return refuse_change(path, err);
    int r = tar_add(tar, &entry, fd, err);
    if (r == 0 && (fstat(fd, &after) < 0 || after.st_size != before.st_size ||
                   memcmp(&after.st_mtim, &before.st_mtim, sizeof after.st_mtim) != 0))
        return refuse_change(path, err);
    return r;
}

static int write_archive(const char *dir, const Listing *listing, struct muster_error *err) {
    MUSTER_AUTOCLOSE int fd = memfd_create("code", MFD_CLOEXEC);
    if (fd < 0)
        return muster_error_errno(err, errno, "cannot make an archive");
    g_autoptr(Tar) tar = tar_create(fd, err);
    int r = tar ? 0 : -EIO;
    int64_t room = CODE_MAX_BYTES;
    for (guint i = 0; i < listing->entries->len && r == 0; i++) {
        const struct tar_entry *entry = listing->entries->pdata[i];
        r = entry->kind == TAR_FILE ? add_file(tar, dir, *entry, &room, err)
                                    : tar_add(tar, entry, -1, err);
    }
    return r ?: tar_finish(tar, err) ?: g_steal_fd(&fd);
}

/* A link stands for all that lies behind it. */
static bool is_shipped(const Listing *listing, const char *path) {
    FOR_EACH (struct tar_entry, entry, listing->entries)
        if (entry->kind == TAR_LINK ? path_within(path, entry->path) != NULL
                                    : g_str_equal(path, entry->path))
            return true;
    return g_str_equal(path, ".");
}

/* The folder as it was named, and without links. */
struct folder {
    char *named, *real;
};

static const char *find_inside(const char *path, struct folder folder) {
    return path_within(path, folder.named) ?: path_within(path, folder.real);
}

static int check_word(const char *word, bool is_program, const char *from, struct folder folder,
                      const Listing *listing, struct muster_error *err) {
    const char *name = *word == '-' && strchr(word, '=') ? strchr(word, '=') + 1 : word;
    g_autofree char *path = g_canonicalize_filename(name, from);
    /* A folder that is named by its absolute path is where output belongs. */
    bool is_folder = *name != '/' && g_file_test(path, G_FILE_TEST_IS_DIR);
    if ((is_program && !strchr(name, '/')) ||
        !(is_folder || g_file_test(path, G_FILE_TEST_IS_REGULAR)))
        return 0;
    const char *inside = find_inside(path, folder);
    bool has_copy = inside && is_shipped(listing, inside);
    if (*name == '/' && has_copy)
        log_line("%s is not the shipped copy of that file; for that, write a relative path", name);
    if (*name == '/' || has_copy)
        return 0;
    const char *why = inside ? "is ignored; add it to .musterignore with a '!' in front, or name "
                               "it by an absolute path that hosts have"
                             : "is outside the folder; ship one that holds it, with --chdir";
    if (is_program || g_str_has_suffix(name, ".py") || g_str_has_suffix(name, ".sh"))
        return muster_error_set(err, -EINVAL, "the command needs %s, which %s", name, why);
    log_line("%s is not shipped, since it %s", name, why);
    return 0;
}

static void check_import_path(const Wire__JobSpec *spec, struct folder folder,
                              const Listing *listing) {
    g_auto(GStrv) env = message_strings(spec->env, spec->n_env);
    g_auto(GStrv) paths = g_strsplit(g_environ_getenv(env, "PYTHONPATH") ?: "", ":", -1);
    for (char **path = paths; *path; path++) {
        g_autofree char *whole = g_canonicalize_filename(*path, "/");
        const char *inside = **path == '/' ? find_inside(whole, folder) : NULL;
        if (inside && is_shipped(listing, inside))
            log_line("%s in PYTHONPATH is not the shipped copy of that folder; for that, write a "
                     "relative path",
                     *path);
    }
}

static void make_relative(char **path, struct folder folder) {
    const char *inside = find_inside(*path, folder);
    if (inside)
        memmove(*path, inside, strlen(inside) + 1);
}

static int move_into_copy(Wire__JobSpec *spec, struct folder folder, const Listing *listing,
                          struct muster_error *err) {
    const char *inside = find_inside(spec->dir, folder);
    if (inside && !is_shipped(listing, inside))
        return muster_error_set(err, -EINVAL, "--chdir names %s, which is missing or ignored",
                                inside);
    for (size_t i = 0; i < spec->n_argv && inside; i++)
        if (check_word(spec->argv[i], i == 0, spec->dir, folder, listing, err) < 0)
            return -EINVAL;
    check_import_path(spec, folder, listing);
    make_relative(&spec->dir, folder);
    make_relative(&spec->grow_after, folder);
    return 0;
}

static void tell_of(const GPtrArray *paths, const char *what) {
    if (paths->len == 1)
        log_line("%s %s", (char *)paths->pdata[0], what);
    else if (paths->len > 1)
        log_line("%s, like %u more, %s", (char *)paths->pdata[0], paths->len - 1, what);
}

int code_pack(const char *given, bool is_working_dir, Wire__JobSpec *spec,
              struct muster_error *err) {
    g_autofree char *named = g_canonicalize_filename(given, NULL), *real = realpath(named, NULL);
    if (!real || !g_file_test(real, G_FILE_TEST_IS_DIR))
        return muster_error_errno(err, real ? ENOTDIR : errno, "cannot ship %s", given);
    g_auto(Listing) listing = {0};
    MUSTER_AUTOCLOSE int fd = -EAGAIN;
    for (int i = 0; i < TRIES && fd == -EAGAIN; i++) {
        listing_clear(&listing);
        fd = listing_make(real, &listing, err) ?: write_archive(real, &listing, err);
    }
    struct code_id id;
    if (fd < 0 || code_find_id(fd, &id, err) < 0 ||
        (is_working_dir && move_into_copy(spec, (struct folder){named, real}, &listing, err) < 0))
        return muster_error_prefix(err, -EIO, "cannot ship %s", named);
    tell_of(listing.special, "is not shipped, since it is a socket, a pipe or a device");
    tell_of(listing.outward, "is a link that leads out of the folder; hosts need what it names");
    if (is_working_dir)
        log_line("shipping %s of %s; what ranks write in their copy stays on each host, so keep "
                 "checkpoints on shared storage",
                 size_format(listing.bytes).text, named);
    spec->code_id = g_strdup(id.text);
    spec->code_size = lseek(fd, 0, SEEK_END);
    return g_steal_fd(&fd);
}
