/* The store's operations. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/base.h"
#include "client/handle.h"
#include "client/include/muster.h"
#include "client/store.h"

/* PyTorch's keys start with "/" or "init/". */
#define KEY_PREFIX "muster/key/"
#define BARRIER_PREFIX "muster/barrier/"
#define KEY_MAX_BYTES (C10D_KEY_MAX - strlen(KEY_PREFIX))

struct key {
    char text[C10D_KEY_MAX + 1];
    struct c10d_bytes bytes;
};

static int key_make(const char *name, struct key *ret) {
    size_t size = strlen(name);
    if (size > KEY_MAX_BYTES)
        return failure(-ENAMETOOLONG, "a key of %zu bytes is over the limit of %zu", size,
                       KEY_MAX_BYTES);
    size = snprintf(ret->text, sizeof ret->text, KEY_PREFIX "%s", name);
    ret->bytes = (struct c10d_bytes){(uint8_t *)ret->text, size};
    return 0;
}

static int prepare(struct muster *muster, const char *name, struct key *ret) {
    int r = check_owner(muster);
    return r < 0 ? r : key_make(name, ret);
}

int muster_store_set(struct muster *muster, const char *key, const void *value, size_t size) {
    struct key full;
    int r = prepare(muster, key, &full);
    if (r < 0)
        return r;
    if (size > C10D_VALUE_MAX)
        return failure(-EMSGSIZE, "a value of %zu bytes is over the limit of 64 MiB", size);
    struct store_call call = store_call(muster->store, -1);
    store_send(&call, &(struct c10d_request){C10D_SET, full.bytes, .value = {value, size}});
    /* A SET has no reply, and the next call may take another connection and overtake it. */
    store_send(&call, &(struct c10d_request){C10D_PING});
    store_receive(&call, &(uint32_t){0}, sizeof(uint32_t));
    return store_finish(&call);
}

int muster_store_add(struct muster *muster, const char *key, int64_t amount, int64_t *ret_total) {
    struct key full;
    int r = prepare(muster, key, &full);
    if (r < 0)
        return r;
    int64_t total = 0;
    struct store_call call = store_call(muster->store, -1);
    store_send(&call, &(struct c10d_request){C10D_ADD, full.bytes, .number = amount});
    store_receive(&call, &total, sizeof total);
    r = store_finish(&call);
    if (r == -ECONNRESET)
        return failure(r, "the store has gone, or '%.200s' does not hold a number", key);
    if (r == 0 && ret_total)
        *ret_total = total;
    return r;
}

/* Release the list's strings with free. */
static int list_make(const char *const *keys, size_t count, struct c10d_list *ret) {
    size_t capacity = 0;
    for (size_t i = 0; i < count; i++)
        capacity += sizeof(uint64_t) + strlen(KEY_PREFIX) + strlen(keys[i]);
    if (count > C10D_LIST_KEYS_MAX || capacity > C10D_LIST_BYTES_MAX)
        return failure(-E2BIG, "%zu keys are too many for one wait; wait for them in parts", count);
    uint8_t *strings = malloc(capacity + 1);
    if (!strings)
        return out_of_memory();
    struct key full = {0};
    for (size_t i = 0, size = 0; i < count; i++) {
        int r = key_make(keys[i], &full);
        if (r < 0) {
            free(strings);
            return r;
        }
        size += c10d_encode_string(full.bytes, strings + size, capacity - size);
    }
    *ret = (struct c10d_list){{strings, capacity}, count};
    return 0;
}

/* With no time to wait, the store is asked what it has, and given time to say so. */
static struct store_call await_keys(struct muster *muster, const char *const *keys, size_t count,
                                    int64_t timeout_ms) {
    struct c10d_request request = {timeout_ms == 0 ? C10D_CHECK : C10D_WAIT};
    int r = list_make(keys, count, &request.list);
    if (r < 0)
        return (struct store_call){.status = r};
    struct store_call call = store_call(muster->store, timeout_ms == 0 ? -1 : timeout_ms);
    uint8_t answer = C10D_READY;
    store_send(&call, &request);
    store_receive(&call, &answer, sizeof answer);
    free((void *)request.list.strings.data);
    if (count > 0 && (call.status == -ETIMEDOUT || answer != C10D_READY))
        call.status = failure(-ETIMEDOUT, "no rank set the key '%.200s'%s within %" PRId64 " ms",
                              keys[0], count > 1 ? ", or one of the others," : "", timeout_ms);
    call.deadline_ms = -1;
    return call;
}

int muster_store_wait(struct muster *muster, const char *const *keys, size_t count,
                      int64_t timeout_ms) {
    int r = check_owner(muster);
    if (r < 0)
        return r;
    struct store_call call = await_keys(muster, keys, count, timeout_ms);
    return store_finish(&call);
}

int muster_store_get(struct muster *muster, const char *key, int64_t timeout_ms, void **ret_value,
                     size_t *ret_size) {
    struct key full;
    int r = prepare(muster, key, &full);
    if (r < 0)
        return r;
    uint64_t size = 0;
    struct store_call call = await_keys(muster, &key, 1, timeout_ms);
    store_send(&call, &(struct c10d_request){C10D_GET, full.bytes});
    store_receive(&call, &size, sizeof size);
    char *value = call.status == 0 && size < SIZE_MAX ? malloc(size + 1) : NULL;
    if (!value) {
        call.status = call.status < 0 ? call.status : out_of_memory();
        return store_finish(&call);
    }
    store_receive(&call, value, size);
    r = store_finish(&call);
    if (r < 0) {
        free(value);
        return r;
    }
    value[size] = '\0';
    *ret_value = value;
    if (ret_size)
        *ret_size = size;
    return 0;
}

int muster_barrier(struct muster *muster, int64_t timeout_ms) {
    int r = check_owner(muster);
    if (r < 0)
        return r;
    struct store_call call = store_call(muster->store, timeout_ms);
    if (call.status < 0)
        return store_finish(&call);
    char name[64];
    size_t size = snprintf(name, sizeof name, BARRIER_PREFIX "%" PRIu64, store_next_barrier(&call));
    struct c10d_bytes key = {(uint8_t *)name, size};
    store_send(&call, &(struct c10d_request){C10D_BARRIER, key, .number = call.world_size});
    store_receive(&call, &(uint8_t){0}, sizeof(uint8_t));
    if (call.status == -ETIMEDOUT)
        failure(call.status, "not every rank reached the barrier within %" PRId64 " ms",
                timeout_ms);
    bool has_passed = call.status == 0;
    if (call.rank == 0) {
        /* Everyone has been counted. A barrier at each step would otherwise fill the store. */
        call.deadline_ms = -1;
        store_send(&call, &(struct c10d_request){C10D_DELETE, key});
        store_receive(&call, &(int64_t){0}, sizeof(int64_t));
    }
    r = store_finish(&call);
    return has_passed ? 0 : r;
}
