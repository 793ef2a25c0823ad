/* The key-value engine: values, queues and who waits for them. It makes no system calls.
 *
 * Whatever stores something returns -ENOMEM when the memory limit is reached. */
#pragma once

#include <glib.h>

#include "store/value.h"

struct table;

/* A waiter's place in the line for one key. */
struct watch {
    GList link;          /* Its data is the watch. */
    struct entry *entry; /* NULL once the key has been written. */
    struct waiter *waiter;
};

/* Zero-initialised, and not moved while it waits. The fields are the table's. */
struct waiter {
    struct watch *watches;
    struct watch only_watch; /* Most waits name one key, and so allocate no array. */
    size_t watch_count, missing;
    GList woken_link; /* Its data is the waiter while it is among the woken. */
};

struct table *table_new(size_t memory_limit);
/* Every wait has ended by now, and every reference to a value is gone. Accepts NULL. */
void table_free(struct table *table);
size_t table_memory_used(const struct table *table);

/* NULL if absent. The value is borrowed until the table next changes. */
struct value *table_get(struct table *table, struct c10d_bytes key);
int table_set(struct table *table, struct c10d_bytes key, struct c10d_bytes value);
int table_append(struct table *table, struct c10d_bytes key, struct c10d_bytes value);
/* An absent key matches only an empty `expected`. A mismatch is not an error. */
int table_compare_set(struct table *table, struct c10d_bytes key, struct c10d_bytes expected,
                      struct c10d_bytes value);
/* -EINVAL if the value does not start with a 64-bit decimal number. The sum wraps. */
int table_add(struct table *table, struct c10d_bytes key, int64_t delta, int64_t *ret_sum);
bool table_delete(struct table *table, struct c10d_bytes key);
/* These two cover the keys that have values, and leave out queues. */
size_t table_count_keys(const struct table *table);
void table_each_key(struct table *table, void (*visit)(struct c10d_bytes key, void *context),
                    void *context);

/* A key's queue is apart from its value. A push wakes one waiter. */
int table_push(struct table *table, struct c10d_bytes key, struct c10d_bytes value);
/* NULL if the queue is empty. Release the result with value_unref. */
struct value *table_pop(struct table *table, struct c10d_bytes key);
size_t table_queue_length(struct table *table, struct c10d_bytes key);

/* Whether each key has a value, or something in its queue. */
bool table_has_all(struct table *table, struct c10d_list keys);

enum { TABLE_READY, TABLE_WAITING };

/* After TABLE_WAITING, the waiter is woken once each key that was missing has been written. */
int table_wait(struct table *table, struct waiter *waiter, struct c10d_list keys);
/* Adds 1 to the key, and waits unless that makes `size`. Fails like table_add. */
int table_barrier(struct table *table, struct waiter *waiter, struct c10d_bytes key, int64_t size);
/* Ends the wait, if there is one. */
void table_cancel(struct table *table, struct waiter *waiter);
/* The next waiter whose wait is over, or NULL. */
struct waiter *table_take_woken(struct table *table);
