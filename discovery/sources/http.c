#include "discovery/sources/http.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/http.h>

#include "os/clock.h"
#include "os/socket.h"

#define BODY_MAX_BYTES (64 << 20)
#define HEADERS_MAX_BYTES (64 << 10)

struct exchange {
    struct event_base *base;
    GString *body;
    int result; /* A status or a negative errno. */
};

static void on_error(enum evhttp_request_error error, void *self) {
    struct exchange *exchange = self;
    exchange->result = error == EVREQ_HTTP_DATA_TOO_LONG    ? -EMSGSIZE
                       : error == EVREQ_HTTP_INVALID_HEADER ? -EPROTO
                       : error == EVREQ_HTTP_TIMEOUT        ? -ETIMEDOUT
                                                            : -ECONNRESET;
}

static void on_reply(struct evhttp_request *request, void *self) {
    struct exchange *exchange = self;
    if (request && evhttp_request_get_response_code(request) > 0) {
        struct evbuffer *body = evhttp_request_get_input_buffer(request);
        g_string_append_len(exchange->body, (char *)evbuffer_pullup(body, -1),
                            (gssize)evbuffer_get_length(body));
        exchange->result = evhttp_request_get_response_code(request);
    }
    event_base_loopexit(exchange->base, NULL);
}

static void on_deadline(evutil_socket_t fd, short what, void *self) {
    struct exchange *exchange = self;
    exchange->result = -ETIMEDOUT;
    event_base_loopbreak(exchange->base);
}

static struct evhttp_request *request_new(const struct http_get *get, struct exchange *exchange) {
    struct evhttp_request *request = evhttp_request_new(on_reply, exchange);
    evhttp_request_set_error_cb(request, on_error);
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    evhttp_add_header(headers, "Host", endpoint_format(&get->server).text);
    evhttp_add_header(headers, "Connection", "close");
    if (get->bearer_token) {
        g_autofree char *value = g_strconcat("Bearer ", get->bearer_token, NULL);
        evhttp_add_header(headers, "Authorization", value);
    }
    return request;
}

static int get_from(const struct http_get *get, const char *address, int64_t deadline_ms,
                    GString *body) {
    /* evhttp calls back with no error and no status when it cannot connect. */
    struct exchange exchange = {event_base_new(), body, -ECONNREFUSED};
    if (!exchange.base)
        return -EMFILE;
    struct evhttp_connection *connection =
        evhttp_connection_base_new(exchange.base, NULL, address, get->server.port);
    evhttp_connection_set_max_body_size(connection, BODY_MAX_BYTES);
    evhttp_connection_set_max_headers_size(connection, HEADERS_MAX_BYTES);
    struct event *deadline = evtimer_new(exchange.base, on_deadline, &exchange);
    timer_at(deadline, deadline_ms);
    struct evhttp_request *request = request_new(get, &exchange);
    if (evhttp_make_request(connection, request, EVHTTP_REQ_GET, get->target) == 0)
        event_base_dispatch(exchange.base);
    event_free(deadline);
    evhttp_connection_free(connection);
    event_base_free(exchange.base);
    return exchange.result;
}

int http_get(const struct http_get *get, GString *body, struct muster_error *err) {
    int64_t deadline_ms = clock_now_ms() + get->timeout_ms;
    struct addrinfo *addresses = NULL;
    int r = endpoint_resolve(&get->server, &addresses, err);
    if (r < 0)
        return r;
    /* evhttp would try only the first address, and "localhost" often has ::1 first. */
    r = -ECONNREFUSED;
    for (struct addrinfo *at = addresses; at && (r == -ECONNREFUSED || r == -ECONNRESET);
         at = at->ai_next)
        r = get_from(get, address_format(at->ai_addr).text, deadline_ms, body);
    freeaddrinfo(addresses);
    switch (r) {
    case -ECONNREFUSED:
        return muster_error_set(err, r, "cannot connect");
    case -ECONNRESET:
        return muster_error_set(err, r, "the connection failed before the reply was complete");
    case -EPROTO:
        return muster_error_set(err, r, "the reply is not HTTP");
    case -EMSGSIZE:
        return muster_error_set(err, r, "the reply exceeds %d MiB", BODY_MAX_BYTES >> 20);
    case -ETIMEDOUT:
        return muster_error_set(err, r, "no reply in %s", duration_format(get->timeout_ms).text);
    default:
        return r < 0 ? muster_error_errno(err, -r, "cannot connect") : r;
    }
}
