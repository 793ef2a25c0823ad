/* A coordinator's copy of the journal that is in etcd: an SQLite database in memory. One thread may
 * use it at a time. */
#pragma once

#include "coordinator/journal/sql.h"
#include "coordinator/standby/cipher.h"
#include "coordinator/standby/keys.h"

struct replica {
    struct sql *sql;      /* NULL while there is none. */
    struct position head; /* That it has reached. */
    bool is_own;          /* Its last entry was written here, so no standby has a later one. */
};

void replica_clear(struct replica *replica);

/* Brings it to `head`, or perhaps beyond. Blocks. -EILSEQ if it never will, as with the wrong
 * token. */
int replica_catch_up(struct replica *replica, struct etcd *etcd, const struct cipher_key *key,
                     const struct position *head, int64_t timeout_ms, struct muster_error *err);
/* Takes the journal that is in that file or, for NULL, an empty one. */
int replica_import(struct replica *replica, const char *path, struct muster_error *err);
/* Converts one of an earlier format. Returns 1 if it was. */
int replica_upgrade(struct replica *replica, struct muster_error *err);

/* The contents of a journal's file. */
GBytes *replica_image(const struct replica *replica);
/* Writes that file into `dir`, or logs why it cannot. */
bool replica_save(const struct replica *replica, const char *dir, const char *name);
int64_t replica_bytes_used(const struct replica *replica);
