/* Horovod's HTTP rendezvous, for one worker. Its keys live in the generation's store. */
#include <event2/buffer.h>

#include "os/socket.h"
#include "worker/horovod/internal.h"

/* A worker makes one at a time. */
#define CONNECTIONS_MAX 8
#define BODY_MAX_BYTES (4 << 20)
#define HEADERS_MAX_BYTES 4096
/* A worker looks at its time-out only between requests. */
#define HOLD_MS SECOND_MS

static void reply(struct evhttp_request *request, int status, const void *body, size_t size) {
    evbuffer_add(evhttp_request_get_output_buffer(request), body ?: "", size);
    evhttp_add_header(evhttp_request_get_output_headers(request), "Connection", "close");
    evhttp_send_reply(request, status, NULL, NULL);
}

static void answer(struct horovod_worker *worker, int status, const void *body, size_t size) {
    if (worker->request)
        reply(g_steal_pointer(&worker->request), status, body, size);
}

static bool is_about(struct evhttp_request *request, enum evhttp_cmd_type method,
                     const char *prefix) {
    return evhttp_request_get_command(request) == method &&
           g_str_has_prefix(evhttp_request_get_uri(request), prefix);
}

/* The second is from hook.py. */
static bool asks_for_place(struct evhttp_request *request) {
    return is_about(request, EVHTTP_REQ_GET, "/rank_and_size/") ||
           is_about(request, EVHTTP_REQ_GET, "/muster/variables");
}

static char *describe_place(const struct horovod_worker *worker) {
    if (is_about(worker->request, EVHTTP_REQ_GET, "/rank_and_size/"))
        return g_strdup(worker->place);
    g_auto(GStrv) variables = occupant_variables(worker->occupant);
    variables_add_place(&variables, worker->occupant);
    if (worker->is_in_step)
        variables = g_environ_setenv(variables, "ALL_IN_STEP", "1", TRUE);
    return g_strjoinv("\n", variables);
}

static void store_value(struct horovod_worker *worker, const char *key) {
    struct evbuffer *body = evhttp_request_get_input_buffer(worker->request);
    size_t size = evbuffer_get_length(body);
    const uint8_t *value = evbuffer_pullup(body, -1) ?: (const uint8_t *)"";
    gloo_ports_add(&worker->ports, value, size);
    store_link_set(worker->store, key, value, size);
    answer(worker, HTTP_OK, NULL, 0);
}

static void fetch_value(struct horovod_worker *worker, const char *key) {
    GBytes *value = store_link_get(worker->store, key);
    if (value) {
        size_t size;
        const uint8_t *bytes = g_bytes_get_data(value, &size);
        gloo_ports_add(&worker->ports, bytes, size);
        answer(worker, HTTP_OK, bytes, size);
    } else if (clock_now_ms() >= worker->request_ms + HOLD_MS) {
        answer(worker, HTTP_NOTFOUND, NULL, 0);
    }
}

/* A script may build the same mesh again, so keys say which time it is. */
static void serve_mesh(struct horovod_worker *worker) {
    g_auto(GStrv) parts = g_strsplit(evhttp_request_get_uri(worker->request) + 1, "/", 2);
    const char *scope = parts[0], *name = parts[1];
    guint built = GPOINTER_TO_UINT(g_hash_table_lookup(worker->meshes_built, scope));
    g_autofree char *key = g_strdup_printf("/horovod/%s/%u/%s", scope, built, name);
    enum evhttp_cmd_type method = evhttp_request_get_command(worker->request);
    worker->is_building = method != EVHTTP_REQ_DELETE;
    if (method == EVHTTP_REQ_DELETE) {
        g_hash_table_insert(worker->meshes_built, g_strdup(scope), GUINT_TO_POINTER(built + 1));
        answer(worker, HTTP_OK, NULL, 0);
    } else if (g_str_has_prefix(name, "rank_")) {
        /* Host names, which Gloo's TCP transport has no use for. */
        answer(worker, method == EVHTTP_REQ_PUT ? HTTP_OK : HTTP_NOTFOUND, NULL, 0);
    } else if (store_link_broke_ms(worker->store) < NEVER) {
        answer(worker, HTTP_SERVUNAVAIL, NULL, 0);
    } else if (method == EVHTTP_REQ_PUT) {
        store_value(worker, key);
    } else {
        fetch_value(worker, key);
    }
}

int64_t rendezvous_serve(struct horovod_worker *worker) {
    if (worker->request && asks_for_place(worker->request)) {
        g_autofree char *place = describe_place(worker);
        worker->may_ask_again = is_about(worker->request, EVHTTP_REQ_GET, "/muster/");
        answer(worker, HTTP_OK, place, strlen(place));
    } else if (worker->request) {
        worker->may_ask_again = false;
        serve_mesh(worker);
    }
    return worker->request ? worker->request_ms + HOLD_MS : NEVER;
}

void rendezvous_refuse(struct horovod_worker *worker, const char *reason) {
    answer(worker, HTTP_SERVUNAVAIL, reason, strlen(reason));
}

static int take_registration(struct horovod_worker *worker, struct evbuffer *body) {
    g_autofree char *text = g_strndup((char *)evbuffer_pullup(body, -1), evbuffer_get_length(body));
    size_t size = 0;
    g_autofree uint8_t *pickle = g_base64_decode(text ?: "", &size);
    if (!registration_read(pickle, size, &worker->registration)) {
        occupant_remark(worker->occupant, "this worker's registration for notices is not of the "
                                          "form that Horovod 0.28 sends; use that version");
        return HTTP_BADREQUEST;
    }
    worker->is_registered = true;
    g_clear_pointer(&worker->notifier, notifier_free);
    return HTTP_OK;
}

static void hold(struct horovod_worker *worker, struct evhttp_request *request) {
    answer(worker, HTTP_SERVUNAVAIL, NULL, 0);
    worker->request = request;
    http_limiter_spare(worker->limiter, evhttp_request_get_connection(request));
    worker->request_ms = clock_now_ms();
    if (asks_for_place(request) && !worker->may_ask_again) {
        worker->is_in_step = is_about(request, EVHTTP_REQ_GET, "/muster/variables-in-step");
        worker->stage = STAGE_AT_DOOR;
    } else if (worker->stage == STAGE_IMPORTING) {
        worker->stage = STAGE_AT_DOOR;
        worker->is_bound = worker->occupant->tenant->horovod_lacks_hook = true;
    } else if (worker->stage == STAGE_INSIDE) {
        rendezvous_serve(worker);
    }
}

/* /SCOPE/KEY */
static bool names_a_key(const char *path) {
    const char *slash = strrchr(path, '/');
    return *path == '/' && slash > path + 1 && slash[1] && slash == strchr(path + 1, '/');
}

static void on_request(struct evhttp_request *request, void *self) {
    struct horovod_worker *worker = self;
    if (worker->stage == STAGE_GATED || !names_a_key(evhttp_request_get_uri(request))) {
        reply(request, HTTP_BADREQUEST, NULL, 0);
    } else if (is_about(request, EVHTTP_REQ_PUT, "/worker_addresses/")) {
        reply(request, take_registration(worker, evhttp_request_get_input_buffer(request)), NULL,
              0);
    } else if (is_about(request, EVHTTP_REQ_PUT, "/muster/exiting")) {
        tenancy_exiting(worker->occupant->resident);
        reply(request, HTTP_OK, NULL, 0);
    } else {
        hold(worker, request);
    }
    tenant_wake(worker->occupant->tenant);
}

/* Each worker has a port of its own, because its requests do not say whose they are. */
int rendezvous_open(struct horovod_worker *worker, struct muster_error *err) {
    struct endpoint endpoint = {"127.0.0.1", 0};
    int fd = endpoint_listen(&endpoint, err);
    if (fd < 0)
        return fd;
    worker->port = endpoint.port;
    struct event_base *base = worker->occupant->tenant->agent->base;
    worker->http = evhttp_new(base);
    evhttp_set_allowed_methods(worker->http, EVHTTP_REQ_GET | EVHTTP_REQ_PUT | EVHTTP_REQ_DELETE);
    evhttp_set_max_body_size(worker->http, BODY_MAX_BYTES);
    evhttp_set_max_headers_size(worker->http, HEADERS_MAX_BYTES);
    evhttp_set_default_content_type(worker->http, NULL);
    evhttp_set_gencb(worker->http, on_request, worker);
    worker->limiter =
        http_limiter_new(base, worker->http, fd,
                         (struct http_limits){CONNECTIONS_MAX, BODY_MAX_BYTES + HEADERS_MAX_BYTES});
    return 0;
}

void rendezvous_close(struct horovod_worker *worker) {
    answer(worker, HTTP_SERVUNAVAIL, NULL, 0);
    g_clear_pointer(&worker->http, evhttp_free);
    g_clear_pointer(&worker->limiter, http_limiter_free);
}
