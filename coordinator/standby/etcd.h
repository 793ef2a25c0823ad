/* One pool's keys in etcd, through its JSON gateway. Any thread may call, and calls block. Each
 * tries every member once, for `timeout_ms` each, so one that fails may still take effect, and one
 * that succeeds may have been sent twice. */
#pragma once

#include <glib.h>
#include <stdint.h>

#include "common/error.h"
#include "os/http/client.h"

struct etcd_options {
    const char *urls; /* Parted by commas. */
    const char *pool;
    const char *user, *password; /* Or NULL. */
    struct http_tls tls;
};

/* Holds if the key was last written at that revision, or is absent and that is 0. */
struct etcd_guard {
    const char *key;
    int64_t revision;
};

struct etcd_operation {
    enum { ETCD_GET, ETCD_PUT, ETCD_DELETE } kind;
    const char *key;
    const char *end; /* For all keys from `key` up to this one, or NULL. */
    int limit;       /* Of a GET. 0 for none. */
    GBytes *value;   /* Of a PUT, */
    int64_t lease;   /* and the lease with which its key goes, or 0. */
};

#define ETCD_GUARDS_MAX 2
#define ETCD_OPERATIONS_MAX 4

/* Each list ends early at an entry without a key. */
struct etcd_transaction {
    struct etcd_guard guards[ETCD_GUARDS_MAX];
    struct etcd_operation operations[ETCD_OPERATIONS_MAX];
};

struct etcd_value {
    char *key;
    GBytes *value;
    int64_t revision;
};

/* Returns NULL for options that make no sense, or if there is no libcurl. It makes no request. */
struct etcd *etcd_new(const struct etcd_options *options, struct muster_error *err);
struct etcd *etcd_ref(struct etcd *etcd);
/* Accepts NULL. */
void etcd_unref(struct etcd *etcd);

/* The largest value to write. */
size_t etcd_part_bytes(const struct etcd *etcd);

/* All fail with -EACCES if etcd and we do not accept each other's credentials. */

/* Returns etcd's revision, or -ESTALE if a guard does not hold. What GETs find is added to
 * `found`, which is from etcd_values_new, or NULL if there are none. */
int64_t etcd_transact(struct etcd *etcd, const struct etcd_transaction *transaction,
                      int64_t timeout_ms, GPtrArray *found, struct muster_error *err);
/* Returns a lease that lasts at least that long. */
int64_t etcd_grant(struct etcd *etcd, int64_t length_ms, int64_t timeout_ms,
                   struct muster_error *err);
/* -ESTALE if it has ended. */
int etcd_renew(struct etcd *etcd, int64_t lease, int64_t timeout_ms, struct muster_error *err);
/* It may have ended already. */
int etcd_revoke(struct etcd *etcd, int64_t lease, int64_t timeout_ms, struct muster_error *err);
/* Has etcd forget all keys' history before that revision. It may have already. */
int etcd_compact(struct etcd *etcd, int64_t revision, int64_t timeout_ms, struct muster_error *err);

static inline void etcd_value_free(void *self) {
    struct etcd_value *value = self;
    g_free(value->key);
    g_bytes_unref(value->value);
    g_free(value);
}

static inline GPtrArray *etcd_values_new(void) {
    return g_ptr_array_new_with_free_func(etcd_value_free);
}

static inline const struct etcd_value *etcd_values_find(const GPtrArray *values, const char *key) {
    for (guint i = 0; i < values->len; i++)
        if (g_str_equal(((struct etcd_value *)values->pdata[i])->key, key))
            return values->pdata[i];
    return NULL;
}
