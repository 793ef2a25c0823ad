/* What one agent asks of another in a bulk transfer, and its form on the wire. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/duration.h"
#include "common/error.h"

#define BULK_CONNECTIONS 32 /* Of an agent, in each direction. */
#define BULK_IDLE_MS (30 * SECOND_MS)
#define BULK_NAME_MAX 255
#define BULK_NOTE_MAX (1 << 20)
#define BULK_RANGES_MAX 65536

struct bulk_range {
    uint64_t offset; /* In the peer's object. */
    uint64_t length;
    uint64_t local_offset; /* In the caller's file. The peer sees 0. */
};

struct bulk_request {
    bool is_send; /* The caller writes to the peer's object. Otherwise it reads from it. */
    const char *name;
    const void *note; /* Optional, and for the peer's service alone: a size, checksums. */
    size_t note_size;
    const struct bulk_range *ranges;
    size_t range_count;
    const char *caller; /* For a service: as given to bulk_adopt, or NULL. */
};

/* A deep copy, in one block. Release it with g_free. */
struct bulk_request *bulk_request_copy(const struct bulk_request *request);
int bulk_request_check(const struct bulk_request *request, struct muster_error *err);
/* Whether the ranges lie within `fd`, if that is a regular file. */
int bulk_request_check_file(const struct bulk_request *request, int fd, bool is_callers,
                            struct muster_error *err);

/* `incarnation` is that of the agent that is meant. */
GBytes *bulk_request_pack(const struct bulk_request *request, uint64_t incarnation);
/* Returns a request that has been checked, for g_free, or NULL. */
struct bulk_request *bulk_request_parse(GBytes *packed, uint64_t *ret_incarnation,
                                        struct muster_error *err);
