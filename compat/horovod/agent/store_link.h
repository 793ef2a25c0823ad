/* A client of a generation's store that never blocks. It has one question open at a time. */
#pragma once

#include <event2/event.h>
#include <glib.h>
#include <stdbool.h>

struct store_link;

/* Its first question is whether `size` links have come, and how many have made the same `claim`.
 * `on_news` is called from the loop, when a question has been answered or the link has broken. */
struct store_link *store_link_new(struct event_base *base, const char *address, uint16_t port,
                                  int size, const char *claim, void (*on_news)(void *context),
                                  void *context);
void store_link_free(struct store_link *link);

bool store_link_has_gathered(const struct store_link *link);
int64_t store_link_alike(const struct store_link *link);
/* When it broke, or NEVER. */
int64_t store_link_broke_ms(const struct store_link *link);
void store_link_set(struct store_link *link, const char *key, const void *value, size_t size);
/* NULL until the value has come: ask again after news. It lasts until another key is asked for. */
GBytes *store_link_get(struct store_link *link, const char *key);
