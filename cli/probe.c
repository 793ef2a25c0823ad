#include "cli/probe.h"

#include <event2/buffer.h>
#include <glib.h>

#include "os/http/limiter.h"
#include "os/socket.h"

#define HEADERS_MAX_BYTES (8 << 10)
#define IDLE_SECONDS 10

struct probe {
    struct evhttp *server;
    struct http_limiter *limiter;
    bool is_ready;
};

static void reply(struct evhttp_request *request, int status, const char *line) {
    evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type", "text/plain");
    if (evhttp_request_get_command(request) != EVHTTP_REQ_HEAD)
        evbuffer_add_printf(evhttp_request_get_output_buffer(request), "%s\n", line);
    evhttp_send_reply(request, status, NULL, NULL);
}

static void on_request(struct evhttp_request *request, void *self) {
    struct probe *probe = self;
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request)) ?: "";
    http_limiter_note_use(probe->limiter, evhttp_request_get_connection(request));
    if (g_str_equal(path, "/readyz") && !probe->is_ready)
        reply(request, HTTP_SERVUNAVAIL, "connecting to the coordinator");
    else if (g_str_equal(path, "/readyz") || g_str_equal(path, "/healthz"))
        reply(request, HTTP_OK, "ok");
    else
        reply(request, HTTP_NOTFOUND, "there is no such page; try /healthz or /readyz");
}

struct probe *probe_new(struct event_base *base, struct endpoint *endpoint,
                        struct muster_error *err) {
    int fd = endpoint_listen(endpoint, err);
    if (fd < 0)
        return NULL;
    struct probe *probe = g_new(struct probe, 1);
    *probe = (struct probe){evhttp_new(base)};
    evhttp_set_allowed_methods(probe->server, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
    evhttp_set_max_headers_size(probe->server, HEADERS_MAX_BYTES);
    evhttp_set_max_body_size(probe->server, 0);
    evhttp_set_timeout(probe->server, IDLE_SECONDS);
    evhttp_set_gencb(probe->server, on_request, probe);
    probe->limiter = http_limiter_new(base, probe->server, fd, HTTP_LIMITS_FOR_PAGES);
    return probe;
}

void probe_set_ready(struct probe *probe, bool is_ready) {
    if (probe)
        probe->is_ready = is_ready;
}

void probe_free(struct probe *probe) {
    if (!probe)
        return;
    evhttp_free(probe->server);
    http_limiter_free(probe->limiter);
    g_free(probe);
}
