/* Tar archives of folders, files and symbolic links, through libarchive. They hold no times and no
 * owners, so the same files always give the same bytes. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"

enum tar_kind { TAR_FOLDER, TAR_FILE, TAR_LINK };

struct tar_entry {
    enum tar_kind kind;
    char *path;   /* Relative, and without a part that is empty, "." or "..". */
    char *target; /* A link's. */
    int64_t size; /* A file's. */
    bool is_executable;
};

typedef struct tar Tar;

/* Both borrow `fd`. The second reads it from its start. */
Tar *tar_create(int fd, struct muster_error *err);
Tar *tar_open(int fd, struct muster_error *err);
void tar_free(Tar *tar);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Tar, tar_free)

/* A file's bytes are read from `fd`. If there are too few, zeros follow. */
int tar_add(Tar *tar, const struct tar_entry *entry, int fd, struct muster_error *err);
int tar_finish(Tar *tar, struct muster_error *err);

/* Returns 1, or 0 at the end. The entry is good until the next call. An entry of another kind, or
 * with any other path, is an error. */
int tar_next(Tar *tar, struct tar_entry *ret, struct muster_error *err);
/* Writes the bytes of that entry to `fd`. */
int tar_extract(Tar *tar, int fd, struct muster_error *err);
