/* This host's addresses, from any of which its ranks may call a store. */
#pragma once

#include <event2/event.h>

struct address_watch;

/* An interface may come up long after the agent has started. */
struct address_watch *address_watch_new(struct event_base *base, void (*on_change)(void *context),
                                        void *context);
/* Accepts NULL. */
void address_watch_free(struct address_watch *watch);
/* NULL-terminated, and good until the next change. */
char **address_watch_list(const struct address_watch *watch);
