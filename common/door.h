/* Lets connections in to an HTTP server, and keeps their number and their buffers small. */
#pragma once

#include <event2/http.h>

struct door_limits {
    /* Beyond this the longest unused is closed, so callers cannot take a daemon's descriptors. */
    unsigned connections;
    size_t unread_bytes; /* Of one connection. A request's whole body must fit. */
};

#define DOOR_FOR_PAGES ((struct door_limits){64, 32 << 10})

struct door *door_new(struct event_base *base, struct evhttp *server, int fd,
                      struct door_limits limits);
/* After the server has been freed. */
void door_free(struct door *door);
void door_note_use(struct door *door, struct evhttp_connection *connection);
/* Keeps this one open, in place of the last that was spared: closing it would free its request. */
void door_spare(struct door *door, struct evhttp_connection *connection);
