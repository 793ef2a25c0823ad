#include "compat/horovod/agent/request_server.h"

#include <event2/buffer.h>
#include <event2/http.h>
#include <glib.h>

#include "os/http/limiter.h"
#include "os/socket.h"

/* A worker makes one at a time. */
#define CONNECTIONS_MAX 8
#define BODY_MAX_BYTES (4 << 20)
#define HEADERS_MAX_BYTES 4096

struct request_server {
    request_fn *on_request;
    void *context;
    struct evhttp *http;
    struct http_limiter *limiter;
};

struct exchange {
    struct worker_request request; /* First, so that one pointer serves for both. */
    struct request_server *server;
    struct evhttp_request *http;
};

static void on_http(struct evhttp_request *http, void *self) {
    struct request_server *server = self;
    enum evhttp_cmd_type method = evhttp_request_get_command(http);
    struct evbuffer *body = evhttp_request_get_input_buffer(http);
    struct exchange *exchange = g_new(struct exchange, 1);
    *exchange = (struct exchange){.server = server, .http = http};
    exchange->request = (struct worker_request){
        method == EVHTTP_REQ_GET   ? REQUEST_GET
        : method == EVHTTP_REQ_PUT ? REQUEST_PUT
                                   : REQUEST_DELETE,
        evhttp_request_get_uri(http),
        evbuffer_pullup(body, -1) ?: (const uint8_t *)"",
        evbuffer_get_length(body),
    };
    server->on_request(&exchange->request, server->context);
}

struct request_server *request_server_new(struct event_base *base, uid_t user,
                                          request_fn *on_request, void *context, uint16_t *ret_port,
                                          struct muster_error *err) {
    struct endpoint endpoint = {"127.0.0.1", 0};
    int fd = endpoint_listen(&endpoint, err);
    if (fd < 0)
        return NULL;
    struct request_server *server = g_new(struct request_server, 1);
    *server = (struct request_server){on_request, context, evhttp_new(base)};
    evhttp_set_allowed_methods(server->http, EVHTTP_REQ_GET | EVHTTP_REQ_PUT | EVHTTP_REQ_DELETE);
    evhttp_set_max_body_size(server->http, BODY_MAX_BYTES);
    evhttp_set_max_headers_size(server->http, HEADERS_MAX_BYTES);
    evhttp_set_default_content_type(server->http, NULL);
    evhttp_set_gencb(server->http, on_http, server);
    server->limiter =
        http_limiter_new(base, server->http, fd,
                         (struct http_limits){CONNECTIONS_MAX, BODY_MAX_BYTES + HEADERS_MAX_BYTES,
                                              .is_private = true, user});
    *ret_port = endpoint.port;
    return server;
}

void request_server_free(struct request_server *server) {
    if (!server)
        return;
    evhttp_free(server->http);
    http_limiter_free(server->limiter);
    g_free(server);
}

void worker_request_hold(struct worker_request *request) {
    struct exchange *exchange = (struct exchange *)request;
    http_limiter_spare(exchange->server->limiter, evhttp_request_get_connection(exchange->http));
}

void worker_request_answer(struct worker_request *request, enum request_status status,
                           const void *body, size_t size) {
    struct evhttp_request *http = ((struct exchange *)request)->http;
    evbuffer_add(evhttp_request_get_output_buffer(http), body ?: "", size);
    evhttp_add_header(evhttp_request_get_output_headers(http), "Connection", "close");
    evhttp_send_reply(http, (int)status, NULL, NULL);
    g_free(request);
}
