/* HTTP requests, through libcurl. That is loaded at the first use, since linking it would add
 * 5 ms to the start of every command and rank. Calls block, and use no proxy. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"

/* Files in PEM. Each may be NULL. */
struct http_tls {
    const char *authority, *certificate, *key;
};

struct http_request {
    const char *url;
    const char *body;           /* To post, or NULL to get. */
    const char *const *headers; /* "Name: value", up to a NULL. */
    struct http_tls tls;
    int64_t timeout_ms; /* For the whole exchange. */
};

/* Keeps its connections open. One thread may use it at a time. */
struct http_client *http_client_new(struct muster_error *err);
void http_client_free(struct http_client *client);

/* Returns the status, whichever it is, and appends the reply to `reply`. Follows no redirects.
 * -EACCES is a failure of TLS. */
int http_client_ask(struct http_client *client, const struct http_request *request, GString *reply,
                    struct muster_error *err);
