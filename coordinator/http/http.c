/* Takes requests, checks the credential, and hands each to whatever answers it. */
#include "coordinator/http/http.h"

#include <event2/bufferevent.h>
#include <event2/http.h>
#include <event2/keyvalq_struct.h>

#include "coordinator/api/event_json.h"
#include "coordinator/api/pool.h"
#include "coordinator/http/access.h"
#include "coordinator/http/charts.h"
#include "coordinator/http/json_api.h"
#include "coordinator/http/metrics.h"
#include "coordinator/http/totals.h"
#include "os/http/limiter.h"
#include "os/socket.h"

#define HEADERS_MAX_BYTES (16 << 10)
#define IDLE_SECONDS 30
#define HTTP_SEE_OTHER 303
#define HTTP_UNAUTHORIZED 401
#define API_PREFIX "/api/v1/"

struct http {
    const struct pool *pool; /* NULL while it stands by. */
    const struct standby_status *standby;
    struct evhttp *server;
    struct http_limiter *limiter;
    struct access access;
    GQueue charts;
    GQueue waiting;      /* struct waiting_request */
    GTree *event_counts; /* By kind. */
};

/* For the disk. */
struct waiting_request {
    struct http *http;
    struct evhttp_request *request;
    struct evhttp_connection *connection;
    struct log_query query;
    struct disk_request *read;
};

static const struct asset {
    const char *path, *type;
    const unsigned char *text;
} assets[] = {
#include "coordinator/http/assets.inc"
};

static void add_header(struct evhttp_request *request, const char *name, const char *value) {
    evhttp_add_header(evhttp_request_get_output_headers(request), name, value);
}

static struct evbuffer *body_of(struct evhttp_request *request) {
    return evhttp_request_get_output_buffer(request);
}

static void reply(struct evhttp_request *request, int status, const char *type) {
    add_header(request, "Content-Type", type);
    add_header(request, "Cache-Control", "no-store");
    add_header(request, "X-Content-Type-Options", "nosniff");
    add_header(request, "Referrer-Policy", "no-referrer");
    add_header(request, "Content-Security-Policy",
               "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
               "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
               "require-trusted-types-for 'script'");
    if (evhttp_request_get_command(request) == EVHTTP_REQ_HEAD)
        evbuffer_drain(body_of(request), evbuffer_get_length(body_of(request)));
    evhttp_send_reply(request, status, NULL, NULL);
}

static void reply_json(struct evhttp_request *request, int status, const json_t *answer) {
    g_autofree char *text = json_dumps(answer, JSON_COMPACT | JSON_REAL_PRECISION(15));
    evbuffer_add_printf(body_of(request), "%s\n", text);
    reply(request, status, "application/json");
}

static void refuse(struct evhttp_request *request, int status, const char *why) {
    json_auto_t *answer = json_pack("{s:o}", "error", json_of_bytes(why, -1));
    reply_json(request, status, answer);
}

/* The redirection takes the credential out of the address bar. */
static void sign_in(const struct http *http, struct evhttp_request *request) {
    g_autofree char *cookie = g_strdup_printf("%s=%s; HttpOnly; SameSite=Lax",
                                              http->access.cookie_name, http->access.credential);
    add_header(request, "Set-Cookie", cookie);
    add_header(request, "Location", "./");
    reply(request, HTTP_SEE_OTHER, "text/plain");
}

static void waiting_request_free(struct waiting_request *waiting) {
    g_queue_remove(&waiting->http->waiting, waiting);
    disk_request_free(waiting->read);
    g_free(waiting);
}

static void *begin_read(void *self) {
    struct waiting_request *waiting = self;
    struct http *http = waiting->http;
    return log_query_locate(&waiting->query, http->pool->records, &http->charts);
}

static void answer_from_log(void *self, void *piece) {
    struct waiting_request *waiting = self;
    struct evhttp_request *request = waiting->request;
    json_auto_t *answer =
        piece ? log_query_answer(&waiting->query, &waiting->http->charts, piece) : NULL;
    waiting_request_free(waiting);
    if (answer)
        reply_json(request, HTTP_OK, answer);
    else
        refuse(request, HTTP_NOTFOUND, "the job has left the coordinator's history");
}

static void wait_for_log(struct http *http, struct evhttp_request *request,
                         const struct log_query *query) {
    static const struct disk_task task = {begin_read, log_piece_read, answer_from_log,
                                          log_piece_free};
    struct waiting_request *waiting = g_new(struct waiting_request, 1);
    *waiting =
        (struct waiting_request){http, request, evhttp_request_get_connection(request), *query,
                                 disk_request_new(http->pool->records->disk, &task, waiting)};
    /* evhttp cannot take more input while a request is open. The reply turns it on again. */
    bufferevent_disable(evhttp_connection_get_bufferevent(waiting->connection), EV_READ);
    g_queue_push_tail(&http->waiting, waiting);
    disk_request_post(waiting->read);
}

/* A connection frees its request, unless it has failed and has let go of that. */
static void stop_waiting(struct evhttp_connection *connection, void *self) {
    const struct http *http = self;
    for (GList *at = http->waiting.head; at; at = at->next) {
        struct waiting_request *waiting = at->data;
        if (waiting->connection != connection)
            continue;
        if (!evhttp_request_get_connection(waiting->request))
            evhttp_request_free(waiting->request);
        waiting_request_free(waiting);
        return;
    }
}

static void serve_api(struct http *http, struct evhttp_request *request, const char *path,
                      const struct evkeyvalq *parameters) {
    struct muster_error err;
    json_auto_t *answer = NULL;
    struct log_query query = {VIEW_NONE};
    int status = json_api_answer(http->pool, path, parameters, &answer, &query, &err);
    if (query.view != VIEW_NONE)
        wait_for_log(http, request, &query);
    else if (status == HTTP_OK)
        reply_json(request, status, answer);
    else
        refuse(request, status, err.message);
}

static void serve_asset(struct evhttp_request *request, const char *path) {
    for (const struct asset *asset = assets; asset < assets + G_N_ELEMENTS(assets); asset++) {
        if (g_str_equal(asset->path, g_str_equal(path, "/") ? "/index.html" : path)) {
            evbuffer_add(body_of(request), asset->text, strlen((const char *)asset->text));
            reply(request, HTTP_OK, asset->type);
            return;
        }
    }
    refuse(request, HTTP_NOTFOUND, "there is no such page; try /, /metrics or " API_PREFIX "pool");
}

static void serve_standby(const struct standby_status *standby, struct evhttp_request *request,
                          bool is_api) {
    g_autofree char *why = g_strdup_printf("this coordinator stands by (%s)", standby->reason);
    if (is_api) {
        refuse(request, HTTP_SERVUNAVAIL, why);
        return;
    }
    const char *dashboard = standby->leader_dashboard.text;
    g_autofree char *link = g_markup_printf_escaped(
        "<p><a href=\"http://%s/\">The leader's dashboard</a></p>\n", dashboard);
    g_autofree char *page =
        g_markup_printf_escaped("<!doctype html>\n<html lang=\"en\">\n<title>muster</title>\n"
                                "<meta http-equiv=\"refresh\" content=\"2\">\n<link "
                                "rel=\"stylesheet\" href=\"style.css\">\n"
                                "<main><h1>Standby</h1>\n<p>%s</p>\n",
                                standby->reason);
    evbuffer_add_printf(body_of(request), "%s%s</main>\n", page, *dashboard ? link : "");
    reply(request, HTTP_OK, "text/html; charset=utf-8");
}

static void route(struct http *http, struct evhttp_request *request, const char *path,
                  const struct evkeyvalq *parameters) {
    bool is_api = g_str_has_prefix(path, API_PREFIX);
    if (g_str_equal(path, "/healthz")) {
        evbuffer_add_printf(body_of(request), "%s\n",
                            !http->standby ? "ok"
                            : http->pool   ? "leader"
                                           : "standby");
        reply(request, HTTP_OK, "text/plain");
    } else if (g_str_equal(path, "/") &&
               access_is_credential(&http->access, evhttp_find_header(parameters, "token"))) {
        sign_in(http, request);
    } else if (!access_is_granted(&http->access, evhttp_request_get_input_headers(request))) {
        add_header(request, "WWW-Authenticate", "Basic realm=\"muster\"");
        refuse(request, HTTP_UNAUTHORIZED,
               "give the contents of http-token, in the coordinator's --state-dir, as the "
               "password or as a bearer token");
    } else if (g_str_equal(path, "/metrics")) {
        metrics_write(http->pool, http->standby, http->event_counts, body_of(request));
        reply(request, HTTP_OK, "text/plain; version=0.0.4; charset=utf-8");
    } else if (http->pool && is_api) {
        serve_api(http, request, path + strlen(API_PREFIX), parameters);
    } else if (!http->pool && http->standby && (is_api || g_str_equal(path, "/"))) {
        serve_standby(http->standby, request, is_api);
    } else {
        serve_asset(request, path);
    }
}

static void on_request(struct evhttp_request *request, void *self) {
    struct http *http = self;
    const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(request);
    struct evkeyvalq parameters;
    /* evhttp hands a request over again if its connection fails meanwhile. */
    stop_waiting(evhttp_request_get_connection(request), http);
    http_limiter_note_use(http->limiter, evhttp_request_get_connection(request));
    if (evhttp_parse_query_str(evhttp_uri_get_query(uri) ?: "", &parameters) < 0)
        refuse(request, HTTP_BADREQUEST, "the query must be name=value pairs, joined by &");
    else
        route(http, request, evhttp_uri_get_path(uri) ?: "", &parameters);
    evhttp_clear_headers(&parameters);
}

struct http *http_new(struct event_base *base, const struct coordinator_options *options,
                      const struct standby_status *standby, struct endpoint *endpoint,
                      struct muster_error *err) {
    int fd = endpoint_listen(endpoint, err);
    if (fd < 0)
        return muster_error_prefix(err, NULL, "--http");
    struct http *http = g_new(struct http, 1);
    *http = (struct http){NULL, standby, evhttp_new(base), .event_counts = counts_new()};
    evhttp_set_allowed_methods(http->server, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
    evhttp_set_max_headers_size(http->server, HEADERS_MAX_BYTES);
    evhttp_set_max_body_size(http->server, 0);
    evhttp_set_timeout(http->server, IDLE_SECONDS);
    evhttp_set_gencb(http->server, on_request, http);
    http->limiter = http_limiter_new(base, http->server, fd, HTTP_LIMITS_FOR_PAGES);
    http_limiter_observe(http->limiter, stop_waiting, http);
    if (access_open(&http->access, options, endpoint, err) == 0)
        return http;
    http_free(http);
    return muster_error_prefix(err, NULL, "--http");
}

void http_show(struct http *http, struct coordinator *coordinator) {
    if (!http)
        return;
    while (http->waiting.head) {
        struct waiting_request *waiting = http->waiting.head->data;
        struct evhttp_request *request = waiting->request;
        waiting_request_free(waiting);
        refuse(request, HTTP_SERVUNAVAIL, "this coordinator no longer leads");
    }
    charts_clear(&http->charts);
    http->pool = coordinator ? coordinator_pool(coordinator) : NULL;
}

void http_free(struct http *http) {
    if (!http)
        return;
    evhttp_free(http->server);
    http_limiter_free(http->limiter);
    charts_clear(&http->charts);
    g_tree_unref(http->event_counts);
    access_clear(&http->access);
    g_free(http);
}

void http_count_event(struct http *http, const Wire__Event *event) {
    if (http)
        counts_add(http->event_counts, event->kind, 1);
}
