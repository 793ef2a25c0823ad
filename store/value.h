/* Counted references to bytes, so that a large value is sent to many clients without copies. */
#pragma once

#include "store/c10d.h"

/* The memory that one store's data may take. */
struct budget {
    size_t used, limit;
    uint64_t writes;
};

bool budget_take(struct budget *budget, size_t size);

struct value {
    struct budget *budget; /* Charged until the last reference is gone. */
    size_t references, size, capacity;
    uint64_t version; /* No other contents in this store have had it. */
    uint8_t data[];   /* Followed by a NUL. */
};

/* These two give *slot, which may be NULL, new contents. Other holders of the old value still see
 * its first `size` bytes. If the budget is spent they return -ENOMEM and change nothing. */
int value_assign(struct value **slot, struct budget *budget, struct c10d_bytes bytes);
int value_append(struct value **slot, struct budget *budget, struct c10d_bytes bytes);

struct value *value_ref(struct value *value);
/* Accepts NULL. */
void value_unref(struct value *value);

static inline struct c10d_bytes value_bytes(const struct value *value) {
    return (struct c10d_bytes){value->data, value->size};
}
