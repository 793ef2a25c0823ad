/* Which peers a store serves. The protocol has no authentication, so this is all there is. */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>

#include "common/error.h"

struct allow_list;

/* `entries` is a NULL-terminated list of numeric addresses and CIDR blocks. */
int allow_list_parse(char *const *entries, struct allow_list **ret, struct muster_error *err);
/* Accepts NULL. */
void allow_list_free(struct allow_list *list);
/* A NULL list admits everyone. */
bool allow_list_admits(const struct allow_list *list, const struct sockaddr *peer);
