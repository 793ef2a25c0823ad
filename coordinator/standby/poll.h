/* What a standby does again and again: it brings its replica up to date, and stands for election
 * if nobody leads. One that may lack something lets the others go first. */
#pragma once

#include "common/address.h"
#include "coordinator/standby/replica.h"
#include "coordinator/standby/term.h"

/* The replica, in the state directory of a coordinator that has been stopped. */
#define SAVED_JOURNAL_NAME "journal.db.from-etcd"

/* The value of the leader's key. */
struct leader {
    struct address_text address, dashboard; /* The second may be empty. */
    int64_t logs_began_ms;                  /* See struct log_note. */
};

struct poll {
    struct etcd *etcd;
    struct cipher_key key;
    int64_t term_ms;
    struct leader self;
    const char *state_dir;
    bool copies_logs;
    char *journal_file; /* That is to move into etcd, or NULL. */
    bool is_awaited;    /* By an agent or a command that looks for the leader. */

    struct replica replica;
    int64_t lease;           /* Of the last campaign. It is revoked before the next, or 0. */
    int64_t vacant_since_ms; /* When it found that nobody leads, or NEVER. */
    int64_t leader_seen_ms;  /* A Unix time, or 0. */
    int64_t sequence_seen;   /* Of the last head that it read or wrote. */
    bool has_failed;

    /* What came of it. */
    int64_t election; /* The leader's, or 0 if there is none. */
    struct leader leader;
    int64_t head_revision;
    struct term *term; /* If it has won. The caller takes it. */
    bool needs_image;  /* See struct publisher_options. */
};

/* Blocks. After -EILSEQ there is no point in trying again. -ENODATA lasts until somebody gives etcd
 * a journal. */
int poll_run(struct poll *poll, struct muster_error *err);
/* Lets the next leader be elected at once. Blocks. */
int poll_revoke_lease(struct poll *poll, struct muster_error *err);
