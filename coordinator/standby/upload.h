/* Writes one entry or one image into etcd. Each request is guarded by the leader's key, which
 * fences off a deposed leader, and by the key that the upload ends with, so that a request which
 * arrives late or twice does nothing. */
#pragma once

#include <stdbool.h>

#include "coordinator/standby/cipher.h"
#include "coordinator/standby/keys.h"

enum upload_kind {
    UPLOAD_ENTRY,
    UPLOAD_IMAGE,       /* Of the journal as it is at the head. */
    UPLOAD_FIRST_IMAGE, /* Of a journal to which no entries lead. It moves the head. */
};

/* The caller fills in the first part, with references of the upload's own. */
struct upload {
    enum upload_kind kind;
    struct etcd *etcd;
    struct cipher_key key;
    int64_t election, timeout_ms;
    GBytes *plain;
    /* Of the head. Both are advanced, unless this is an UPLOAD_IMAGE, which makes them the image's.
     */
    struct position position;
    int64_t revision;

    GBytes *sealed;
    size_t next_part;
    bool has_made_room;
};

/* Blocks. It may be called again after a failure, unless that is -ESTALE. */
int upload_run(struct upload *upload, struct muster_error *err);
/* What an entry adds to etcd. */
int64_t upload_weight(const struct upload *upload);
void upload_clear(struct upload *upload);
