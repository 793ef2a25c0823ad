/* Chooses among things that lie in nested groups, as hosts do in racks and GPUs in sockets, so that
 * few groups are used. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#define PACKING_DEPTH_MAX 4

struct packing;

/* Each item will lie in `depth` groups, whose names are hashed and compared as in a GHashTable. */
struct packing *packing_new(int depth, GHashFunc hash, GEqualFunc equal);
/* `groups` are borrowed, the widest first. An item that is held is used in any case, unless it has
 * no room. */
void packing_add(struct packing *packing, const void *const *groups, void *item, int room,
                 bool is_held);
/* Frees it, and returns all items: those that are held, as they were added; those that bring the
 * room up to `wanted`; the rest, the nearest first; and those without room, as they were added.
 *
 * The fewest of the widest groups are used, within those the fewest of the next, and so on down to
 * the items. The last that is needed is the smallest that will do, which keeps large ones whole. */
GPtrArray *packing_finish(struct packing *packing, int wanted);
