/* os/files.h, in memory. The head node's disk can fill. */
#include "os/files.h"

#include <errno.h>

#include "tests/sim/seams/seams.h"

static GHashTable *entries; /* By path: a GByteArray, which is empty for a folder. */

void files_begin(void) {
    entries =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_byte_array_unref);
    engine_defer((GDestroyNotify)g_hash_table_unref, entries);
}

static int check_room(void) {
    bool is_full = !running_loop->machine && is_before(world.head.full_disk_until_ms);
    return running_loop->is_killed ? -EIO : is_full ? -ENOSPC : 0;
}

static GByteArray *obtain(const char *path) {
    GByteArray *bytes = g_hash_table_lookup(entries, path);
    if (!bytes)
        g_hash_table_insert(entries, g_strdup(path), bytes = g_byte_array_new());
    return bytes;
}

/* The rest of its path, or NULL. */
static const char *path_below(const char *path, const char *folder) {
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && path[length] == '/' ? path + length + 1 : NULL;
}

static gboolean is_below(void *path, void *bytes, void *folder) {
    return path_below(path, folder) != NULL;
}

bool files_exist_below(const char *folder) {
    return g_hash_table_find(entries, is_below, (void *)folder);
}

int state_dir_lock(const char *dir, const char *owner, struct muster_error *err) {
    obtain(dir);
    return FAKE_FD;
}

int folder_make(const char *path) {
    int r = g_hash_table_contains(entries, path) ? 0 : check_room();
    if (r == 0)
        obtain(path);
    return r;
}

int folder_list(const char *path, char ***ret_names) {
    if (!g_hash_table_contains(entries, path))
        return -ENOENT;
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    GHashTableIter all;
    g_hash_table_iter_init(&all, entries);
    for (void *entry; g_hash_table_iter_next(&all, &entry, NULL);) {
        const char *name = path_below(entry, path);
        if (name && !strchr(name, '/'))
            g_strv_builder_add(names, name);
    }
    *ret_names = g_strv_builder_end(names);
    return 0;
}

void remove_tree(const char *path) {
    if (!running_loop->is_killed)
        g_hash_table_foreach_remove(entries, is_below, (void *)path);
    file_remove(path);
}

struct disk_room disk_room_at(const char *path) {
    const int64_t size = INT64_C(1) << 40;
    return (struct disk_room){size, check_room() == -ENOSPC ? 0 : size};
}

int64_t file_size(const char *path) {
    const GByteArray *bytes = g_hash_table_lookup(entries, path);
    return bytes ? (int64_t)bytes->len : -ENOENT;
}

int64_t file_read_at(const char *path, int64_t offset, void *out, size_t room) {
    const GByteArray *bytes = g_hash_table_lookup(entries, path);
    if (!bytes)
        return -ENOENT;
    int64_t count = CLAMP(bytes->len - offset, 0, (int64_t)room);
    if (count > 0)
        memcpy(out, bytes->data + offset, count);
    return count;
}

int file_write_at(const char *path, int64_t offset, struct evbuffer *bytes) {
    int r = check_room();
    world.head.has_lost_output |= r == -ENOSPC;
    if (r < 0)
        return r;
    size_t length = evbuffer_get_length(bytes);
    GByteArray *file = obtain(path);
    g_assert(offset == file->len);
    evbuffer_remove(bytes, g_byte_array_set_size(file, offset + length)->data + offset, length);
    return 0;
}

int file_truncate(const char *path, int64_t size) {
    GByteArray *bytes = g_hash_table_lookup(entries, path);
    if (bytes)
        g_byte_array_set_size(bytes, size);
    return bytes ? 0 : -ENOENT;
}

int file_replace(const char *path, const char *text) {
    return file_save(path, text, strlen(text));
}

int file_save(const char *path, const void *bytes, size_t size) {
    int r = check_room();
    if (r == 0)
        g_byte_array_append(g_byte_array_set_size(obtain(path), 0), bytes, size);
    return r;
}

int file_move(const char *from, const char *to) {
    GByteArray *bytes = g_hash_table_lookup(entries, from);
    if (!bytes || running_loop->is_killed)
        return bytes ? -EIO : -ENOENT;
    g_hash_table_insert(entries, g_strdup(to), g_byte_array_ref(bytes));
    file_remove(from);
    return 0;
}

void file_remove(const char *path) {
    if (!running_loop->is_killed)
        g_hash_table_remove(entries, path);
}

int text_read_unchecked(const char *path, char **ret_text, struct muster_error *err) {
    return text_read_file(path, ret_text, err);
}

int text_read_file(const char *path, char **ret_text, struct muster_error *err) {
    const GByteArray *bytes = g_hash_table_lookup(entries, path);
    if (!bytes)
        return muster_error_set(err, -ENOENT, "no such file");
    *ret_text = g_strndup((char *)bytes->data, bytes->len);
    return 0;
}
