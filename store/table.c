#include "store/table.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

/* Our header, the allocator's, and the tree's node. */
#define ENTRY_OVERHEAD (sizeof(struct entry) + 64)

/* It exists for as long as it has a value, a queued item or a watch. */
struct entry {
    struct c10d_bytes key;
    struct value *value;
    GQueue items, watches;
    uint8_t key_data[];
};

struct table {
    GTree *entries; /* Clients choose the keys, and no choice of keys makes a tree slow. */
    size_t value_count;
    GQueue woken;
    struct budget budget;
};

static int bytes_compare(const void *left, const void *right, void *unused) {
    const struct c10d_bytes *a = left, *b = right;
    if (a->size != b->size)
        return a->size < b->size ? -1 : 1;
    return memcmp(a->data, b->data, a->size);
}

static void entry_free(void *self) {
    struct entry *entry = self;
    value_unref(entry->value);
    g_queue_clear_full(&entry->items, (GDestroyNotify)value_unref);
    g_free(entry);
}

static struct entry *entry_find(struct table *table, struct c10d_bytes key) {
    return g_tree_lookup(table->entries, &key);
}

static struct entry *entry_find_or_add(struct table *table, struct c10d_bytes key) {
    struct entry *entry = entry_find(table, key);
    if (entry || !budget_take(&table->budget, ENTRY_OVERHEAD + key.size))
        return entry;
    entry = g_malloc0(sizeof *entry + key.size);
    entry->key = (struct c10d_bytes){memcpy(entry->key_data, key.data, key.size), key.size};
    g_tree_insert(table->entries, &entry->key, entry);
    return entry;
}

static bool entry_is_present(const struct entry *entry) {
    return entry && (entry->value || entry->items.length > 0);
}

static void entry_remove_if_unused(struct table *table, struct entry *entry) {
    if (entry_is_present(entry) || entry->watches.length > 0)
        return;
    table->budget.used -= ENTRY_OVERHEAD + entry->key.size;
    g_tree_remove(table->entries, &entry->key);
}

typedef int value_change_fn(struct value **slot, struct budget *budget, struct c10d_bytes bytes);

/* A failure may take the entry with it. */
static int entry_change(struct table *table, struct entry *entry, value_change_fn *change,
                        struct c10d_bytes bytes) {
    bool is_new = !entry->value;
    int r = change(&entry->value, &table->budget, bytes);
    if (r < 0)
        entry_remove_if_unused(table, entry);
    else
        table->value_count += is_new;
    return r;
}

static int entry_add(struct table *table, struct entry *entry, int64_t delta, int64_t *ret_sum) {
    int64_t sum = 0;
    if (entry->value) {
        char *start = (char *)entry->value->data, *end = NULL;
        errno = 0;
        sum = g_ascii_strtoll(start, &end, 10);
        if (errno != 0 || end == start)
            return -EINVAL;
    }
    sum = (int64_t)((uint64_t)sum + (uint64_t)delta);
    char text[24];
    size_t size = snprintf(text, sizeof text, "%" PRId64, sum);
    int r = entry_change(table, entry, value_assign, (struct c10d_bytes){(uint8_t *)text, size});
    if (r == 0)
        *ret_sum = sum;
    return r;
}

static void entry_wake(struct table *table, struct entry *entry, size_t most) {
    while (most > 0 && entry->watches.length > 0) {
        struct watch *watch = g_queue_pop_head_link(&entry->watches)->data;
        struct waiter *waiter = watch->waiter;
        watch->entry = NULL;
        if (--waiter->missing > 0)
            continue;
        waiter->woken_link.data = waiter;
        g_queue_push_tail_link(&table->woken, &waiter->woken_link);
        most--;
    }
}

struct table *table_new(size_t memory_limit) {
    struct table *table = g_new0(struct table, 1);
    table->entries = g_tree_new_full(bytes_compare, NULL, NULL, entry_free);
    table->budget.limit = memory_limit;
    return table;
}

void table_free(struct table *table) {
    if (!table)
        return;
    g_tree_unref(table->entries);
    g_free(table);
}

size_t table_memory_used(const struct table *table) {
    return table->budget.used;
}

struct value *table_get(struct table *table, struct c10d_bytes key) {
    struct entry *entry = entry_find(table, key);
    return entry ? entry->value : NULL;
}

static int change_and_wake(struct table *table, struct c10d_bytes key, value_change_fn *change,
                           struct c10d_bytes bytes) {
    struct entry *entry = entry_find_or_add(table, key);
    int r = entry ? entry_change(table, entry, change, bytes) : -ENOMEM;
    if (r == 0)
        entry_wake(table, entry, SIZE_MAX);
    return r;
}

int table_set(struct table *table, struct c10d_bytes key, struct c10d_bytes value) {
    return change_and_wake(table, key, value_assign, value);
}

int table_append(struct table *table, struct c10d_bytes key, struct c10d_bytes value) {
    return change_and_wake(table, key, value_append, value);
}

int table_compare_set(struct table *table, struct c10d_bytes key, struct c10d_bytes expected,
                      struct c10d_bytes value) {
    const struct value *stored = table_get(table, key);
    bool matches = expected.size == (stored ? stored->size : 0) &&
                   (!stored || memcmp(stored->data, expected.data, expected.size) == 0);
    return matches ? table_set(table, key, value) : 0;
}

int table_add(struct table *table, struct c10d_bytes key, int64_t delta, int64_t *ret_sum) {
    struct entry *entry = entry_find_or_add(table, key);
    int r = entry ? entry_add(table, entry, delta, ret_sum) : -ENOMEM;
    if (r == 0)
        entry_wake(table, entry, SIZE_MAX);
    return r;
}

bool table_delete(struct table *table, struct c10d_bytes key) {
    struct entry *entry = entry_find(table, key);
    if (!entry || !entry->value)
        return false;
    g_clear_pointer(&entry->value, value_unref);
    table->value_count--;
    entry_remove_if_unused(table, entry);
    return true;
}

size_t table_count_keys(const struct table *table) {
    return table->value_count;
}

void table_each_key(struct table *table, void (*visit)(struct c10d_bytes key, void *context),
                    void *context) {
    for (GTreeNode *node = g_tree_node_first(table->entries); node; node = g_tree_node_next(node)) {
        const struct entry *entry = g_tree_node_value(node);
        if (entry->value)
            visit(entry->key, context);
    }
}

int table_push(struct table *table, struct c10d_bytes key, struct c10d_bytes value) {
    struct value *item = NULL;
    if (value_assign(&item, &table->budget, value) < 0)
        return -ENOMEM;
    struct entry *entry = entry_find_or_add(table, key);
    if (!entry) {
        value_unref(item);
        return -ENOMEM;
    }
    g_queue_push_tail(&entry->items, item);
    entry_wake(table, entry, 1);
    return 0;
}

struct value *table_pop(struct table *table, struct c10d_bytes key) {
    struct entry *entry = entry_find(table, key);
    if (!entry)
        return NULL;
    struct value *item = g_queue_pop_head(&entry->items);
    entry_remove_if_unused(table, entry);
    return item;
}

size_t table_queue_length(struct table *table, struct c10d_bytes key) {
    const struct entry *entry = entry_find(table, key);
    return entry ? entry->items.length : 0;
}

static size_t count_missing(struct table *table, struct c10d_list keys) {
    size_t missing = 0;
    for (struct c10d_bytes key; c10d_list_next(&keys, &key);)
        missing += !entry_is_present(entry_find(table, key));
    return missing;
}

bool table_has_all(struct table *table, struct c10d_list keys) {
    return count_missing(table, keys) == 0;
}

static bool waiter_reserve(struct table *table, struct waiter *waiter, size_t count) {
    g_assert(!waiter->watches);
    if (count > 1 && !budget_take(&table->budget, count * sizeof(struct watch)))
        return false;
    *waiter = (struct waiter){.watch_count = count};
    waiter->watches = count > 1 ? g_new0(struct watch, count) : &waiter->only_watch;
    return true;
}

static void waiter_watch(struct waiter *waiter, struct entry *entry) {
    struct watch *watch = &waiter->watches[waiter->missing++];
    *watch = (struct watch){.link.data = watch, .entry = entry, .waiter = waiter};
    g_queue_push_tail_link(&entry->watches, &watch->link);
}

int table_wait(struct table *table, struct waiter *waiter, struct c10d_list keys) {
    size_t missing = count_missing(table, keys);
    if (missing == 0)
        return TABLE_READY;
    if (!waiter_reserve(table, waiter, missing))
        return -ENOMEM;
    for (struct c10d_bytes key; c10d_list_next(&keys, &key);) {
        struct entry *entry = entry_find_or_add(table, key);
        if (!entry) {
            table_cancel(table, waiter);
            return -ENOMEM;
        }
        if (!entry_is_present(entry))
            waiter_watch(waiter, entry);
    }
    return TABLE_WAITING;
}

int table_barrier(struct table *table, struct waiter *waiter, struct c10d_bytes key, int64_t size) {
    struct entry *entry = entry_find_or_add(table, key);
    int64_t arrived = 0;
    int r = entry ? entry_add(table, entry, 1, &arrived) : -ENOMEM;
    if (r < 0)
        return r;
    if (arrived >= size) {
        entry_wake(table, entry, SIZE_MAX);
        return TABLE_READY;
    }
    if (!waiter_reserve(table, waiter, 1))
        return -ENOMEM;
    waiter_watch(waiter, entry);
    return TABLE_WAITING;
}

void table_cancel(struct table *table, struct waiter *waiter) {
    for (size_t i = 0; i < waiter->watch_count; i++) {
        struct watch *watch = &waiter->watches[i];
        if (!watch->entry)
            continue;
        g_queue_unlink(&watch->entry->watches, &watch->link);
        entry_remove_if_unused(table, watch->entry);
    }
    if (waiter->watch_count > 1) {
        table->budget.used -= waiter->watch_count * sizeof(struct watch);
        g_free(waiter->watches);
    }
    if (waiter->woken_link.data)
        g_queue_unlink(&table->woken, &waiter->woken_link);
    *waiter = (struct waiter){0};
}

struct waiter *table_take_woken(struct table *table) {
    struct waiter *waiter = g_queue_peek_head(&table->woken);
    if (waiter)
        table_cancel(table, waiter);
    return waiter;
}
