#include "coordinator/core/schedule/topology/packing.h"

#include "common/each.h"

/* A group, or an item. */
struct part {
    int room;
    bool is_held, is_chosen;
    void *item;
    GPtrArray *parts;    /* NULL for an item. */
    GHashTable *by_name; /* Of those, if they are groups. */
};

struct packing {
    int depth;
    GHashFunc hash;
    GEqualFunc equal;
    struct part *root;
    GPtrArray *held, *full; /* Items. */
};

static void part_free(void *self) {
    struct part *part = self;
    g_clear_pointer(&part->parts, g_ptr_array_unref);
    g_clear_pointer(&part->by_name, g_hash_table_unref);
    g_free(part);
}

static struct part *add_part(struct part *group) {
    struct part *part = g_new0(struct part, 1);
    group->parts = group->parts ?: g_ptr_array_new_with_free_func(part_free);
    g_ptr_array_add(group->parts, part);
    return part;
}

static struct part *obtain_group(const struct packing *packing, struct part *outer,
                                 const void *name) {
    outer->by_name = outer->by_name ?: g_hash_table_new(packing->hash, packing->equal);
    struct part *group = g_hash_table_lookup(outer->by_name, name);
    if (!group)
        g_hash_table_insert(outer->by_name, (void *)name, group = add_part(outer));
    return group;
}

struct packing *packing_new(int depth, GHashFunc hash, GEqualFunc equal) {
    g_assert(depth <= PACKING_DEPTH_MAX);
    struct packing *packing = g_new(struct packing, 1);
    *packing = (struct packing){
        depth, hash, equal, g_new0(struct part, 1), g_ptr_array_new(), g_ptr_array_new()};
    return packing;
}

void packing_add(struct packing *packing, const void *const *groups, void *item, int room,
                 bool is_held) {
    if (room == 0 || is_held)
        g_ptr_array_add(room == 0 ? packing->full : packing->held, item);
    if (room == 0)
        return;
    struct part *part = packing->root;
    for (int level = 0; level <= packing->depth; level++) {
        part = level < packing->depth ? obtain_group(packing, part, groups[level]) : add_part(part);
        part->room += room;
        part->is_held |= is_held;
    }
    part->item = item;
}

static int compare_parts(const void *a, const void *b) {
    const struct part *first = *(struct part *const *)a, *second = *(struct part *const *)b;
    return second->is_held - first->is_held ?: second->room - first->room;
}

/* Replaces groups by their parts. Those of one group stay together. */
static void descend(GPtrArray *groups) {
    g_autoptr(GPtrArray) outer = g_ptr_array_copy(groups, NULL, NULL);
    g_ptr_array_set_size(groups, 0);
    FOR_EACH (struct part, group, outer) {
        if (!group->parts)
            continue;
        g_ptr_array_sort(group->parts, compare_parts);
        g_ptr_array_extend(groups, group->parts, NULL, NULL);
    }
}

/* How many parts it would take at each level below a group, and last the group's own room. */
struct cost {
    int of[PACKING_DEPTH_MAX + 1];
};

static struct cost cost_of(struct part *group, int wanted) {
    struct cost cost = {.of[PACKING_DEPTH_MAX] = group->room};
    if (!group->parts)
        return cost;
    g_autoptr(GPtrArray) parts = g_ptr_array_new();
    g_ptr_array_add(parts, group);
    for (int level = 0; descend(parts), parts->len > 0; level++) {
        g_ptr_array_sort(parts, compare_parts);
        for (int room = 0; room < wanted; cost.of[level]++)
            room += ((struct part *)parts->pdata[cost.of[level]])->room;
    }
    return cost;
}

static bool is_cheaper(const struct cost *one, const struct cost *other) {
    for (size_t i = 0; i < G_N_ELEMENTS(one->of); i++)
        if (one->of[i] != other->of[i])
            return one->of[i] < other->of[i];
    return false;
}

/* Among those from `first` on that have the room, as that one does. */
static struct part *best_fit(const GPtrArray *sorted, guint first, int wanted) {
    struct part *best = NULL;
    struct cost least = {0};
    for (guint i = first; i < sorted->len; i++) {
        struct part *part = sorted->pdata[i];
        if (part->room < wanted)
            break;
        struct cost cost = cost_of(part, wanted);
        if (!best || is_cheaper(&cost, &least)) {
            best = part;
            least = cost;
        }
    }
    return best;
}

static void choose(GPtrArray *parts, int wanted) {
    g_autoptr(GPtrArray) sorted = g_ptr_array_copy(parts, NULL, NULL);
    g_ptr_array_sort(sorted, compare_parts);
    for (guint i = 0; i < sorted->len; i++) {
        struct part *part = sorted->pdata[i];
        if (!part->is_held && wanted <= 0)
            return;
        if (!part->is_held && part->room >= wanted)
            part = best_fit(sorted, i, wanted);
        part->is_chosen = true;
        wanted -= part->room;
    }
}

GPtrArray *packing_finish(struct packing *packing, int wanted) {
    /* What is passed over at a later level is nearer, and so goes ahead of the rest. */
    g_autoptr(GPtrArray) chosen = g_ptr_array_new();
    g_autoptr(GPtrArray) rest = g_ptr_array_new();
    g_ptr_array_add(chosen, packing->root);
    for (int level = 0; level <= packing->depth; level++) {
        descend(chosen);
        descend(rest);
        choose(chosen, wanted);
        GPtrArray *parts = chosen, *farther = rest;
        chosen = g_ptr_array_new();
        rest = g_ptr_array_new();
        FOR_EACH (struct part, part, parts)
            g_ptr_array_add(part->is_chosen ? chosen : rest, part);
        g_ptr_array_extend_and_steal(rest, farther);
        g_ptr_array_unref(parts);
    }
    GPtrArray *order = packing->held;
    g_ptr_array_extend(chosen, rest, NULL, NULL);
    FOR_EACH (struct part, part, chosen)
        if (!part->is_held)
            g_ptr_array_add(order, part->item);
    g_ptr_array_extend_and_steal(order, packing->full);
    part_free(packing->root);
    g_free(packing);
    return order;
}
