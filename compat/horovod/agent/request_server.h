/* Takes one Horovod worker's HTTP requests, on loopback. */
#pragma once

#include <event2/event.h>
#include <stdint.h>
#include <sys/types.h>

#include "common/error.h"

enum request_method { REQUEST_GET, REQUEST_PUT, REQUEST_DELETE };

enum request_status {
    REQUEST_OK = 200,
    REQUEST_BAD = 400,
    REQUEST_NOT_FOUND = 404,
    REQUEST_UNAVAILABLE = 503,
};

/* It lasts until it is answered. */
struct worker_request {
    enum request_method method;
    const char *path;
    const uint8_t *body; /* Never NULL. */
    size_t body_size;
};

/* Called from the loop. It answers the request, or holds it. */
typedef void request_fn(struct worker_request *request, void *context);

/* `user` is served too, besides this process's own and root. */
struct request_server *request_server_new(struct event_base *base, uid_t user,
                                          request_fn *on_request, void *context, uint16_t *ret_port,
                                          struct muster_error *err);
/* Once every request is answered. Accepts NULL. */
void request_server_free(struct request_server *server);

/* It will be answered later, so its connection is not to be closed as idle. */
void worker_request_hold(struct worker_request *request);
/* Frees it. */
void worker_request_answer(struct worker_request *request, enum request_status status,
                           const void *body, size_t size);
