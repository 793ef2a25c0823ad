#include "compat/horovod/agent/rendezvous.h"

#include <errno.h>

#include "compat/horovod/agent/notifier.h"
#include "compat/horovod/agent/request_server.h"
#include "compat/horovod/agent/store_link.h"
#include "compat/horovod/agent/variables.h"
#include "os/clock.h"

/* A worker looks at its time-out only between requests. */
#define HOLD_MS SECOND_MS

static void answer(struct horovod_worker *worker, enum request_status status, const void *body,
                   size_t size) {
    if (worker->request)
        worker_request_answer(g_steal_pointer(&worker->request), status, body, size);
}

static bool is_about(struct worker_request *request, enum request_method method,
                     const char *prefix) {
    return request->method == method && g_str_has_prefix(request->path, prefix);
}

/* The second is from hook.py. */
static bool asks_for_ranks(struct worker_request *request) {
    return is_about(request, REQUEST_GET, "/rank_and_size/") ||
           is_about(request, REQUEST_GET, "/muster/variables");
}

static char *describe_ranks(const struct horovod_worker *worker) {
    if (is_about(worker->request, REQUEST_GET, "/rank_and_size/"))
        return g_strdup(worker->ranks);
    g_auto(GStrv) variables = adapter_variables(worker->process);
    variables_add_ranks(&variables, worker->process);
    if (worker->is_in_step)
        variables = g_environ_setenv(variables, "ALL_IN_STEP", "1", TRUE);
    return g_strjoinv("\n", variables);
}

static void store_value(struct horovod_worker *worker, const char *key) {
    const struct worker_request *request = worker->request;
    gloo_ports_add(&worker->ports, request->body, request->body_size);
    store_link_set(worker->store, key, request->body, request->body_size);
    answer(worker, REQUEST_OK, NULL, 0);
}

static void fetch_value(struct horovod_worker *worker, const char *key) {
    GBytes *value = store_link_get(worker->store, key);
    if (value) {
        size_t size;
        const uint8_t *bytes = g_bytes_get_data(value, &size);
        gloo_ports_add(&worker->ports, bytes, size);
        answer(worker, REQUEST_OK, bytes, size);
    } else if (clock_now_ms() >= worker->request_ms + HOLD_MS) {
        answer(worker, REQUEST_NOT_FOUND, NULL, 0);
    }
}

/* A script may build the same mesh again, so keys say which time it is. */
static void serve_mesh(struct horovod_worker *worker) {
    g_auto(GStrv) parts = g_strsplit(worker->request->path + 1, "/", 2);
    const char *scope = parts[0], *name = parts[1];
    guint built = GPOINTER_TO_UINT(g_hash_table_lookup(worker->meshes_built, scope));
    g_autofree char *key = g_strdup_printf("/horovod/%s/%u/%s", scope, built, name);
    enum request_method method = worker->request->method;
    worker->is_building = method != REQUEST_DELETE;
    if (method == REQUEST_DELETE) {
        g_hash_table_insert(worker->meshes_built, g_strdup(scope), GUINT_TO_POINTER(built + 1));
        answer(worker, REQUEST_OK, NULL, 0);
    } else if (g_str_has_prefix(name, "rank_")) {
        /* Host names, which Gloo's TCP transport has no use for. */
        answer(worker, method == REQUEST_PUT ? REQUEST_OK : REQUEST_NOT_FOUND, NULL, 0);
    } else if (store_link_broke_ms(worker->store) < NEVER) {
        answer(worker, REQUEST_UNAVAILABLE, NULL, 0);
    } else if (method == REQUEST_PUT) {
        store_value(worker, key);
    } else {
        fetch_value(worker, key);
    }
}

int64_t rendezvous_serve(struct horovod_worker *worker) {
    if (worker->request && asks_for_ranks(worker->request)) {
        g_autofree char *ranks = describe_ranks(worker);
        worker->may_ask_again = is_about(worker->request, REQUEST_GET, "/muster/");
        answer(worker, REQUEST_OK, ranks, strlen(ranks));
    } else if (worker->request) {
        worker->may_ask_again = false;
        serve_mesh(worker);
    }
    return worker->request ? worker->request_ms + HOLD_MS : NEVER;
}

void rendezvous_refuse(struct horovod_worker *worker, const char *reason) {
    answer(worker, REQUEST_UNAVAILABLE, reason, strlen(reason));
}

static enum request_status take_registration(struct horovod_worker *worker,
                                             const struct worker_request *request) {
    g_autofree char *text = g_strndup((const char *)request->body, request->body_size);
    size_t size = 0;
    g_autofree uint8_t *pickle = g_base64_decode(text, &size);
    if (!registration_read(pickle, size, &worker->registration)) {
        adapter_remark(worker->process, "this worker's registration for notices is not of the "
                                        "form that Horovod 0.28 sends; use that version");
        return REQUEST_BAD;
    }
    worker->is_registered = true;
    g_clear_pointer(&worker->notifier, notifier_free);
    return REQUEST_OK;
}

static void hold(struct horovod_worker *worker, struct worker_request *request) {
    answer(worker, REQUEST_UNAVAILABLE, NULL, 0);
    worker->request = request;
    worker_request_hold(request);
    worker->request_ms = clock_now_ms();
    if (asks_for_ranks(request) && !worker->may_ask_again) {
        worker->is_in_step = is_about(request, REQUEST_GET, "/muster/variables-in-step");
        worker->stage = STAGE_WAITING;
    } else if (worker->stage == STAGE_IMPORTING) {
        worker->stage = STAGE_WAITING;
        worker->is_bound = worker->job->lacks_hook = true;
    } else if (worker->stage == STAGE_RUNNING) {
        rendezvous_serve(worker);
    }
}

/* /SCOPE/KEY */
static bool names_a_key(const char *path) {
    const char *slash = strrchr(path, '/');
    return *path == '/' && slash > path + 1 && slash[1] && slash == strchr(path + 1, '/');
}

static void on_request(struct worker_request *request, void *self) {
    struct horovod_worker *worker = self;
    if (worker->stage == STAGE_GATED || !names_a_key(request->path)) {
        worker_request_answer(request, REQUEST_BAD, NULL, 0);
    } else if (is_about(request, REQUEST_PUT, "/worker_addresses/")) {
        worker_request_answer(request, take_registration(worker, request), NULL, 0);
    } else if (is_about(request, REQUEST_PUT, "/muster/exiting")) {
        adapter_exiting(worker->process);
        worker_request_answer(request, REQUEST_OK, NULL, 0);
    } else {
        hold(worker, request);
    }
    adapter_wake(worker->job->agent);
}

/* Each worker has a port of its own, because its requests do not say whose they are. */
int rendezvous_open(struct horovod_worker *worker, struct muster_error *err) {
    worker->server =
        request_server_new(adapter_base(worker->job->agent), adapter_user(worker->process),
                           on_request, worker, &worker->port, err);
    return worker->server ? 0 : -EIO;
}

void rendezvous_close(struct horovod_worker *worker) {
    answer(worker, REQUEST_UNAVAILABLE, NULL, 0);
    g_clear_pointer(&worker->server, request_server_free);
}
