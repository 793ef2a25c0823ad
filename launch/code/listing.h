/* Which of a folder's files are shipped. It reads none of them but the lists of what to ignore. */
#pragma once

#include "os/archive/tar.h"

typedef struct {
    GPtrArray *entries; /* struct tar_entry, each folder before what it holds, and by name. */
    GPtrArray *special; /* The paths of sockets, pipes and devices, which are left out. */
    GPtrArray *outward; /* The paths of links that lead out of the folder. */
    int64_t bytes;
} Listing;

/* `dir` is absolute and has no links in it. Past a limit it fails, and names what is largest. */
int listing_make(const char *dir, Listing *listing, struct muster_error *err);
void listing_clear(Listing *listing);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Listing, listing_clear)

/* The rest of `path`, which is "." for the folder itself; or NULL if it lies outside. */
const char *path_within(const char *path, const char *dir);
