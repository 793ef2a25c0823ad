/* Lets connections in to an HTTP server, and keeps their number and their buffers small. */
#pragma once

#include <event2/http.h>
#include <stdbool.h>
#include <sys/types.h>

struct http_limits {
    /* Beyond this the longest unused is closed, so callers cannot take a daemon's descriptors. */
    unsigned connections;
    size_t unread_bytes; /* Of one connection. A request's whole body must fit. */
    bool is_private;     /* Other users of this machine are turned away, */
    uid_t user;          /* but for this one. */
};

#define HTTP_LIMITS_FOR_PAGES ((struct http_limits){64, 32 << 10})

struct http_limiter *http_limiter_new(struct event_base *base, struct evhttp *server, int fd,
                                      struct http_limits limits);
/* After the server has been freed. */
void http_limiter_free(struct http_limiter *limiter);
/* `before_close` is called just before a connection is freed. */
void http_limiter_observe(struct http_limiter *limiter,
                          void (*before_close)(struct evhttp_connection *connection, void *context),
                          void *context);
void http_limiter_note_use(struct http_limiter *limiter, struct evhttp_connection *connection);
/* Keeps this one open, in place of the last that was spared: closing it would free its request. */
void http_limiter_spare(struct http_limiter *limiter, struct evhttp_connection *connection);
