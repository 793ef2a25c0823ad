#include "worker/cache/buffer.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <xxhash.h>

#include "os/background.h"
#include "os/cleanup.h"

static uint64_t block_count(uint64_t bytes) {
    return (bytes + BLOCK_BYTES - 1) / BLOCK_BYTES;
}

uint64_t buffer_bytes_for(uint64_t shard_size) {
    return shard_size + block_count(shard_size) * sizeof(uint64_t);
}

int buffer_create(uint64_t bytes) {
    MUSTER_AUTOCLOSE int fd = memfd_create("muster-shard", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || ftruncate(fd, (off_t)bytes) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
        return -errno;
    return g_steal_fd(&fd);
}

static void empty(void *fd_pointer) {
    int fd = GPOINTER_TO_INT(fd_pointer);
    fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, lseek(fd, 0, SEEK_END));
}

static void close_pointer(void *fd_pointer) {
    close(GPOINTER_TO_INT(fd_pointer));
}

void buffer_destroy(struct event_base *base, int fd) {
    static const struct background_task task = {empty, NULL, close_pointer};
    background_abandon(
        background_start(base, &task, GINT_TO_POINTER(fd), &(struct muster_error){0}));
}

static int compare_offsets(const void *a, const void *b) {
    const struct bulk_range *first = a, *second = b;
    return (first->offset > second->offset) - (first->offset < second->offset);
}

GArray *buffer_blocks(uint64_t shard_size, const uint64_t *pairs, size_t pair_count) {
    GArray *blocks = g_array_new(FALSE, FALSE, sizeof(struct bulk_range));
    for (size_t i = 0; i < pair_count; i++) {
        uint64_t offset = pairs[2 * i], length = pairs[2 * i + 1];
        if (offset >= shard_size || length == 0)
            continue;
        uint64_t end = block_count(offset + MIN(length, shard_size - offset)) * BLOCK_BYTES;
        offset -= offset % BLOCK_BYTES;
        struct bulk_range range = {offset, MIN(end, shard_size) - offset, offset};
        g_array_append_val(blocks, range);
    }
    g_array_sort(blocks, compare_offsets);
    struct bulk_range *all = (struct bulk_range *)blocks->data;
    guint kept = 0;
    for (guint i = 0; i < blocks->len; i++) {
        struct bulk_range *last = kept ? &all[kept - 1] : NULL;
        if (last && all[i].offset <= last->offset + last->length)
            last->length = MAX(last->length, all[i].offset + all[i].length - last->offset);
        else
            all[kept++] = all[i];
    }
    /* A transfer takes only so many, and one more for the checksums. */
    if (kept >= BULK_RANGES_MAX) {
        all[0].length = all[kept - 1].offset + all[kept - 1].length - all[0].offset;
        kept = 1;
    }
    return g_array_set_size(blocks, kept);
}

static bool sum_block(int fd, const struct shard_name *name, uint64_t offset, uint8_t *room,
                      uint64_t *ret) {
    size_t length = MIN(BLOCK_BYTES, name->size - offset);
    if (pread(fd, room, length, (off_t)offset) != (ssize_t)length)
        return false;
    const uint64_t place[] = {GUINT64_TO_LE(name->job), GUINT64_TO_LE(name->commit),
                              GUINT64_TO_LE(name->rank), GUINT64_TO_LE(name->size),
                              GUINT64_TO_LE(offset)};
    *ret = GUINT64_TO_LE(XXH3_64bits_withSeed(room, length, XXH3_64bits(place, sizeof place)));
    return true;
}

static off_t checksum_at(const struct shard_name *name, uint64_t offset) {
    return (off_t)(name->size + offset / BLOCK_BYTES * sizeof(uint64_t));
}

bool buffer_write_checksums(int fd, const struct shard_name *name) {
    g_autofree uint8_t *room = g_malloc(MIN(BLOCK_BYTES, name->size));
    for (uint64_t offset = 0, sum; offset < name->size; offset += BLOCK_BYTES)
        if (!sum_block(fd, name, offset, room, &sum) ||
            pwrite(fd, &sum, sizeof sum, checksum_at(name, offset)) != sizeof sum)
            return false;
    return true;
}

bool buffer_verify(int fd, const struct shard_name *name, const GArray *blocks) {
    g_autofree uint8_t *room = g_malloc(MIN(BLOCK_BYTES, name->size));
    for (guint i = 0; i < blocks->len; i++) {
        const struct bulk_range *range = &g_array_index(blocks, struct bulk_range, i);
        uint64_t sum, stored, end = range->offset + range->length;
        for (uint64_t offset = range->offset; offset < end; offset += BLOCK_BYTES)
            if (!sum_block(fd, name, offset, room, &sum) ||
                pread(fd, &stored, sizeof stored, checksum_at(name, offset)) != sizeof stored ||
                sum != stored)
                return false;
    }
    return true;
}
