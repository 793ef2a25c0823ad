/* Lets connections in to an HTTP server, and keeps their number and their buffers small. */
#pragma once

#include <event2/http.h>

struct door *door_new(struct event_base *base, struct evhttp *server, int fd);
/* After the server has been freed. */
void door_free(struct door *door);
void door_note_use(struct door *door, struct evhttp_connection *connection);
