#include "launch/code/listing.h"

#include <errno.h>
#include <sys/stat.h>

#include "common/each.h"
#include "launch/code/ignore.h"
#include "os/files.h"
#include "proto/bulk/code.h"

#define ALWAYS_IGNORED ".git\n__pycache__/\n"
#define LARGEST_SHOWN 5
#define REMEDY "list what the job does not need in .musterignore, and keep data on shared storage"

struct ignore_file {
    GPtrArray *patterns;
    char *dir;
    bool is_ours; /* Any .musterignore overrules any .gitignore. */
};

struct walk {
    const char *dir;
    Listing *listing;
    GPtrArray *ignore_files; /* Of the present folder and those above it, the nearest last. */
};

const char *path_within(const char *path, const char *dir) {
    size_t length = g_str_equal(dir, "/") ? 0 : strlen(dir);
    if (g_str_equal(path, dir))
        return ".";
    return strncmp(path, dir, length) == 0 && path[length] == '/' ? path + length + 1 : NULL;
}

static void ignore_file_free(void *self) {
    struct ignore_file *file = self;
    g_ptr_array_unref(file->patterns);
    g_free(file->dir);
    g_free(file);
}

static void add_patterns(struct walk *walk, const char *dir, const char *text, bool is_ours) {
    struct ignore_file file = {ignore_parse(text), g_strdup(dir), is_ours};
    g_ptr_array_add(walk->ignore_files, g_memdup2(&file, sizeof file));
}

static int read_patterns(struct walk *walk, const char *dir, const char *name,
                         struct muster_error *err) {
    g_autofree char *path = g_build_filename(dir, name, NULL), *text = NULL;
    int r = g_file_test(path, G_FILE_TEST_IS_REGULAR) ? text_read_unchecked(path, &text, err) : 0;
    if (text)
        add_patterns(walk, dir, text, g_str_equal(name, ".musterignore"));
    return r;
}

static int read_ignore_files(struct walk *walk, const char *dir, struct muster_error *err) {
    return read_patterns(walk, dir, ".gitignore", err)
               ?: read_patterns(walk, dir, ".musterignore", err);
}

static bool is_ignored(const struct walk *walk, const char *path, bool is_folder) {
    enum ignore_verdict verdicts[2] = {0}; /* By is_ours. */
    for (guint i = walk->ignore_files->len; i-- > 0;) {
        const struct ignore_file *file = walk->ignore_files->pdata[i];
        if (!verdicts[file->is_ours])
            verdicts[file->is_ours] =
                ignore_judge(file->patterns, path_within(path, file->dir), is_folder);
    }
    return (verdicts[true] ?: verdicts[false]) == IGNORE_EXCLUDED;
}

/* Those of the repository that holds `dir`, if one does. Returns whether they apply: a folder that
 * they ignore as a whole is no part of it. */
static int read_outer_ignore_files(struct walk *walk, const char *dir, struct muster_error *err) {
    g_autofree char *git = g_build_filename(dir, ".git", NULL), *parent = g_path_get_dirname(dir);
    if (g_file_test(git, G_FILE_TEST_EXISTS))
        return read_patterns(walk, dir, ".git/info/exclude", err) ?: 1;
    int r = g_str_equal(dir, "/") ? 0 : read_outer_ignore_files(walk, parent, err);
    if (r <= 0)
        return r;
    return read_ignore_files(walk, parent, err) ?: !is_ignored(walk, dir, true);
}

static void entry_free(void *self) {
    struct tar_entry *entry = self;
    g_free(entry->path);
    g_free(entry->target);
    g_free(entry);
}

/* The copy lies elsewhere. So a link into the folder must be relative, and any other absolute. */
static char *find_target(struct walk *walk, const char *path, const char *said) {
    g_autofree char *parent = g_path_get_dirname(path);
    g_autofree char *whole = g_canonicalize_filename(said, parent);
    const char *own = path_within(path, walk->dir), *inside = path_within(whole, walk->dir);
    if (!inside) {
        g_ptr_array_add(walk->listing->outward, g_strdup(own));
        return *said == '/' ? g_strdup(said) : g_steal_pointer(&whole);
    }
    /* From the top, under a name that nothing has, it shows whether it stays inside all the way. */
    g_autofree char *elsewhere = g_strconcat("/\n/", own, "/..", NULL);
    g_autofree char *from_elsewhere = g_canonicalize_filename(said, elsewhere);
    if (path_within(from_elsewhere, "/\n"))
        return g_strdup(said);
    GString *target = g_string_new(inside);
    for (const char *at = own; (at = strchr(at, '/')); at++)
        g_string_prepend(target, "../");
    return g_string_free(target, FALSE);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static int add_folder(struct walk *walk, const char *dir, struct muster_error *err);

static int refuse_unreadable(const char *path, int cause, struct muster_error *err) {
    return muster_error_set(err, -cause,
                            "cannot read %s: %s; if the job does not need it, list it in "
                            ".musterignore",
                            path, g_strerror(cause));
}

static int add_path(struct walk *walk, const char *path, struct muster_error *err) {
    Listing *listing = walk->listing;
    struct stat info;
    if (lstat(path, &info) < 0)
        return errno == ENOENT ? 0 : refuse_unreadable(path, errno, err);
    if (is_ignored(walk, path, S_ISDIR(info.st_mode)))
        return 0;
    const char *own = path_within(path, walk->dir);
    if (listing->entries->len == CODE_MAX_FILES)
        return muster_error_set(err, -EFBIG,
                                "it has more than the limit of %d files and folders, which %s "
                                "passed; " REMEDY,
                                CODE_MAX_FILES, own);
    struct tar_entry entry = {TAR_FOLDER};
    g_autofree char *said = S_ISLNK(info.st_mode) ? g_file_read_link(path, NULL) : NULL;
    if (said) {
        entry = (struct tar_entry){TAR_LINK, .target = find_target(walk, path, said)};
    } else if (S_ISREG(info.st_mode)) {
        entry = (struct tar_entry){TAR_FILE, .size = info.st_size, info.st_mode & S_IXUSR};
        listing->bytes += MIN(info.st_size, INT64_MAX / CODE_MAX_FILES);
    } else if (!S_ISDIR(info.st_mode)) {
        g_ptr_array_add(listing->special, g_strdup(own));
        return 0;
    }
    entry.path = g_strdup(own);
    g_ptr_array_add(listing->entries, g_memdup2(&entry, sizeof entry));
    return entry.kind == TAR_FOLDER ? add_folder(walk, path, err) : 0;
}

static int add_folder(struct walk *walk, const char *dir, struct muster_error *err) {
    g_auto(GStrv) names = NULL;
    int r = folder_list(dir, &names);
    if (!names)
        return refuse_unreadable(dir, -r, err);
    qsort(names, g_strv_length(names), sizeof *names, compare_names);
    int outer = (int)walk->ignore_files->len;
    r = read_ignore_files(walk, dir, err);
    for (char **name = names; *name && r == 0; name++) {
        g_autofree char *path = g_build_filename(dir, *name, NULL);
        r = add_path(walk, path, err);
    }
    g_ptr_array_set_size(walk->ignore_files, outer);
    return r;
}

static int compare_sizes(const void *a, const void *b) {
    int64_t first = (*(struct tar_entry *const *)a)->size;
    int64_t second = (*(struct tar_entry *const *)b)->size;
    return (first < second) - (first > second);
}

static int refuse_size(Listing *listing, struct muster_error *err) {
    g_autoptr(GString) largest = g_string_new(NULL);
    g_ptr_array_sort(listing->entries, compare_sizes);
    for (guint i = 0; i < MIN(listing->entries->len, LARGEST_SHOWN); i++) {
        const struct tar_entry *entry = listing->entries->pdata[i];
        if (entry->size > 0)
            g_string_append_printf(largest, "%s%.120s (%s)", i ? ", " : "", entry->path,
                                   size_format(entry->size).text);
    }
    return muster_error_set(err, -EFBIG,
                            "its files take %s, which is more than the limit of %s. The largest: "
                            "%s; " REMEDY,
                            size_format(listing->bytes).text, size_format(CODE_MAX_BYTES).text,
                            largest->str);
}

int listing_make(const char *dir, Listing *listing, struct muster_error *err) {
    *listing =
        (Listing){g_ptr_array_new_with_free_func(entry_free),
                  g_ptr_array_new_with_free_func(g_free), g_ptr_array_new_with_free_func(g_free)};
    g_autoptr(GPtrArray) ignore_files = g_ptr_array_new_with_free_func(ignore_file_free);
    struct walk walk = {dir, listing, ignore_files};
    int r = read_outer_ignore_files(&walk, dir, err);
    if (r < 0)
        return r;
    if (r == 0)
        g_ptr_array_set_size(ignore_files, 0);
    add_patterns(&walk, dir, ALWAYS_IGNORED, false);
    r = add_folder(&walk, dir, err);
    return listing->bytes > CODE_MAX_BYTES ? refuse_size(listing, err) : r;
}

void listing_clear(Listing *listing) {
    g_clear_pointer(&listing->entries, g_ptr_array_unref);
    g_clear_pointer(&listing->special, g_ptr_array_unref);
    g_clear_pointer(&listing->outward, g_ptr_array_unref);
}
