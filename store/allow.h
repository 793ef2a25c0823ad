/* Which peers a store serves. The protocol has no authentication, so this is all there is. */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>

#include "common/error.h"
#include "os/net/vouch.h"

struct allow_list;

/* `entries` is a NULL-terminated list of numeric addresses and CIDR blocks. */
int allow_list_parse(char *const *entries, struct allow_list **ret, struct muster_error *err);
/* Single addresses in network order, one after another. */
struct packed_peers {
    const void *bytes;
    size_t size;
    bool is_ipv6;
};

/* How a store deals with the users of its other hosts. */
struct vouching {
    struct vouch_key key;
    bool is_required; /* Otherwise it serves them all. */
};

/* Also admits those, once for a list. They may be many, and are seldom needed, so they are only
 * copied until a peer matches nothing else. */
void allow_list_add_packed(struct allow_list *list, const struct packed_peers *peers);
/* Accepts NULL. */
void allow_list_free(struct allow_list *list);
/* A NULL list admits everyone. */
bool allow_list_admits(struct allow_list *list, const struct in6_addr *address);
