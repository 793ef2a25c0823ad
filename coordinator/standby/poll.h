/* What a standby does again and again: it brings its replica up to date, and stands for election
 * if nobody leads. */
#pragma once

#include "common/address.h"
#include "coordinator/standby/replica.h"
#include "coordinator/standby/term.h"

/* The value of the leader's key. */
struct leader {
    struct address_text address, dashboard; /* The second may be empty. */
};

struct poll {
    struct etcd *etcd;
    struct cipher_key key;
    int64_t term_ms;
    struct leader self;
    char *journal_file; /* That is to move into etcd, or NULL. */
    bool may_campaign;

    struct replica replica;
    int64_t lease; /* Of the last campaign. It is revoked before the next, or 0. */

    /* What came of it. */
    int64_t election; /* The leader's, or 0 if there is none. */
    struct leader leader;
    int64_t head_revision;
    struct term *term; /* If it has won. The caller takes it. */
    bool needs_image;  /* See struct publisher_options. */
};

/* Blocks. After -EILSEQ there is no point in trying again. */
int poll_run(struct poll *poll, struct muster_error *err);
/* Lets the next leader be elected at once. Blocks. */
int poll_revoke_lease(struct poll *poll, struct muster_error *err);
