/* One HTTP GET, with a deadline for the whole exchange. Blocks. */
#pragma once

#include <glib.h>
#include <stdint.h>

#include "common/address.h"

struct http_get {
    struct endpoint server;
    const char *target;       /* The path and the query. */
    const char *bearer_token; /* Or NULL. */
    int64_t timeout_ms;
};

/* Returns the status, whichever it is, and appends the reply to `body`. Follows no redirects. */
int http_get(const struct http_get *get, GString *body, struct muster_error *err);
