/* Files and folders. No descriptor is held between calls. Failures are a negative errno. */
#pragma once

#include <event2/buffer.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"

/* Makes the folder if need be, and returns a descriptor that holds its lock. `owner` is the kind
 * of daemon, for the message. */
int state_dir_lock(const char *dir, const char *owner, struct muster_error *err);
/* With its parents, for the owner alone. It may exist already. */
int folder_make(const char *path);
/* The names in it, in no order. Release them with g_strfreev. */
int folder_list(const char *path, char ***ret_names);
/* Removes a file or a folder with all that it holds, as far as it can. Follows no links. */
void remove_tree(const char *path);

struct disk_room {
    int64_t size, free; /* Of the file system, in bytes. Both are 0 if it tells none. */
};

struct disk_room disk_room_at(const char *path);

int64_t file_size(const char *path);
/* Returns how many bytes it has read. */
int64_t file_read_at(const char *path, int64_t offset, void *out, size_t room);
/* Makes the file if need be, and drains `bytes`. After a failure the file ends at `offset`. */
int file_write_at(const char *path, int64_t offset, struct evbuffer *bytes);
int file_truncate(const char *path, int64_t size);
/* A reader sees the old contents or the new. It is not synced, so it waits for no disk. */
int file_replace(const char *path, const char *text);
int file_replace_bytes(const char *path, const void *bytes, size_t size);
/* The same for any bytes, and they are on the disk when it returns. */
int file_save(const char *path, const void *bytes, size_t size);
/* Within one file system. */
int file_move(const char *from, const char *to);
void file_remove(const char *path);
/* The contents of a text file that a person wrote, as UTF-8 without a byte order mark.
 * "-" is standard input. */
int text_read_file(const char *path, char **ret_text, struct muster_error *err);
/* The same for a format with comments, which may be in any encoding that has ASCII's bytes. */
int text_read_unchecked(const char *path, char **ret_text, struct muster_error *err);
