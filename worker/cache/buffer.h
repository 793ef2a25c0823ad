/* The shared memory that holds one shard: its bytes, and then a checksum for each block of them.
 * The agent never maps it, so it does not count as the agent's when the kernel looks for a process
 * to kill. */
#pragma once

#include <event2/event.h>
#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "proto/bulk/request.h"

#define BLOCK_BYTES (UINT64_C(256) << 10)
#define SHARD_MAX_BYTES (UINT64_C(1) << 42)

/* Checksums depend on all of it, so a block that is whole but belongs elsewhere fails them too. */
struct shard_name {
    uint64_t job, commit, rank, size;
};

/* With its checksums. */
uint64_t buffer_bytes_for(uint64_t shard_size);
/* A descriptor or a negative errno. Nobody can change its size. */
int buffer_create(uint64_t bytes);
/* Gives the memory back, off the loop, even where it is still mapped. Takes over `fd`. */
void buffer_destroy(struct event_base *base, int fd);

/* Whole blocks that cover the pairs of offset and length, as struct bulk_range, in order. */
GArray *buffer_blocks(uint64_t shard_size, const uint64_t *pairs, size_t pair_count);

/* These two read all that they cover, so they are not for the loop. */
bool buffer_write_checksums(int fd, const struct shard_name *name);
bool buffer_verify(int fd, const struct shard_name *name, const GArray *blocks);
