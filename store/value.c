#include "store/value.h"

#include <errno.h>
#include <glib.h>

/* Room for any 64-bit number, so that a counter never moves. */
#define CAPACITY_MIN 23
/* Our header, the allocator's, and a queue's link. */
#define OVERHEAD (sizeof(struct value) + 48)

bool budget_take(struct budget *budget, size_t size) {
    if (size > budget->limit - budget->used)
        return false;
    budget->used += size;
    return true;
}

static struct value *value_new(struct budget *budget, size_t capacity) {
    capacity = MAX(capacity, CAPACITY_MIN);
    if (!budget_take(budget, OVERHEAD + capacity))
        return NULL;
    struct value *value = g_try_malloc(sizeof *value + capacity + 1);
    if (value)
        *value = (struct value){.budget = budget, .references = 1, .capacity = capacity};
    else
        budget->used -= OVERHEAD + capacity;
    return value;
}

static void write_at(struct value *value, size_t offset, struct c10d_bytes bytes) {
    memcpy(value->data + offset, bytes.data, bytes.size);
    value->size = offset + bytes.size;
    value->version = ++value->budget->writes;
    value->data[value->size] = '\0';
}

static bool can_overwrite(const struct value *value, size_t size) {
    return value && value->references == 1 && size <= value->capacity &&
           value->capacity <= 2 * size + CAPACITY_MIN;
}

int value_assign(struct value **slot, struct budget *budget, struct c10d_bytes bytes) {
    if (!can_overwrite(*slot, bytes.size)) {
        struct value *fresh = value_new(budget, bytes.size);
        if (!fresh)
            return -ENOMEM;
        value_unref(*slot);
        *slot = fresh;
    }
    write_at(*slot, 0, bytes);
    return 0;
}

int value_append(struct value **slot, struct budget *budget, struct c10d_bytes bytes) {
    if (!*slot)
        return value_assign(slot, budget, bytes);
    size_t size = (*slot)->size + bytes.size;
    if (size > (*slot)->capacity) {
        /* Spare room keeps a series of appends linear. */
        struct value *larger = value_new(budget, size + size / 2);
        if (!larger)
            return -ENOMEM;
        write_at(larger, 0, value_bytes(*slot));
        value_unref(*slot);
        *slot = larger;
    }
    write_at(*slot, (*slot)->size, bytes);
    return 0;
}

struct value *value_ref(struct value *value) {
    value->references++;
    return value;
}

void value_unref(struct value *value) {
    if (!value || --value->references > 0)
        return;
    value->budget->used -= OVERHEAD + value->capacity;
    g_free(value);
}
