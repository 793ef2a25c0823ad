#include "discovery/sources/ray.h"

#include <errno.h>
#include <jansson.h>

#include "common/address.h"
#include "common/text.h"
#include "os/http/client.h"

#define DASHBOARD_PORT 8265
/* Ray has no paging, and refuses a higher limit. Dead nodes are not filtered out there, because
 * Ray would count them as truncated, and the list could not be told from a cut one. */
#define NODES_TARGET "/api/v0/nodes?limit=10000&detail=true"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_t, json_decref)

static int make_nodes_url(const char *url, char **ret, struct muster_error *err) {
    struct endpoint server;
    const char *rest = g_ascii_strncasecmp(url, "http://", 7) == 0 ? url + 7 : url;
    g_autofree char *authority = g_strndup(rest, strcspn(rest, "/"));
    if (strstr(rest, "://") || strchr(authority, '@') ||
        endpoint_parse(authority, DASHBOARD_PORT, &server, err) < 0)
        return muster_error_set(err, -EINVAL, "write the dashboard's URL, as in ray:http://HEAD:%d",
                                DASHBOARD_PORT);
    /* A proxy may serve it under a path. A browser's address bar adds "/#/overview". */
    const char *path = rest + strlen(authority);
    g_autofree char *prefix = g_strndup(path, strcspn(path, "?#"));
    g_autofree char *target = g_build_path("/", "/", prefix, NODES_TARGET, NULL);
    *ret = g_strconcat("http://", endpoint_format(&server).text, target, NULL);
    return 0;
}

static int ask_dashboard(const struct query *query, const char *token, GString *body,
                         struct muster_error *err) {
    g_autofree char *url = NULL;
    if (make_nodes_url(query->argument, &url, err) < 0)
        return -EINVAL;
    struct http_client *client = http_client_new(err);
    if (!client)
        return -ENOSYS;
    g_autofree char *header = *token ? g_strconcat("Authorization: Bearer ", token, NULL) : NULL;
    struct http_request request = {url, .headers = (const char *[]){header, NULL},
                                   .timeout_ms = query->timeout_ms};
    int status = http_client_ask(client, &request, body, err);
    http_client_free(client);
    return status;
}

static int fetch_nodes(const struct query *query, json_t **ret_reply, struct muster_error *err) {
    g_autofree char *token = g_strstrip(g_strdup(g_getenv("RAY_AUTH_TOKEN") ?: ""));
    g_autoptr(GString) body = g_string_new(NULL);
    int status = ask_dashboard(query, token, body, err);
    if (status < 0)
        return status;
    if (status == 401 || status == 403)
        return muster_error_set(err, -EACCES, "HTTP status %d; %s", status,
                                *token ? "check RAY_AUTH_TOKEN, or unset it if the cluster has none"
                                       : "set RAY_AUTH_TOKEN to the cluster's token");
    g_autoptr(json_t) reply = json_loadb(body->str, body->len, 0, NULL);
    if (json_is_false(json_object_get(reply, "result"))) {
        g_autofree char *reason =
            text_last_line(json_string_value(json_object_get(reply, "msg")) ?: "");
        return muster_error_set(err, -EIO, "the dashboard reports an error: %s", reason);
    }
    if (status != 200)
        return muster_error_set(err, -EIO, "HTTP status %d; is this the dashboard's URL?", status);
    *ret_reply = g_steal_pointer(&reply);
    return 0;
}

/* A rank for each CPU, and for each GPU if there are any. Ray leaves out a resource that is 0, so
 * a head started with --num-cpus=0 gets no ranks. */
static int node_slots(const json_t *resources) {
    double cpus = json_number_value(json_object_get(resources, "CPU"));
    double gpus = json_number_value(json_object_get(resources, "GPU"));
    double slots = gpus > 0 ? MIN(cpus, gpus) : cpus;
    return (int)CLAMP(slots, 0, HOST_LIST_MAX_SLOTS);
}

static int add_node(json_t *node, GHashTable *list, struct muster_error *err) {
    const char *state = json_string_value(json_object_get(node, "state"));
    if (state && !g_str_equal(state, "ALIVE"))
        return 0;
    g_autofree char *name =
        host_name_normalize(json_string_value(json_object_get(node, "node_ip")) ?: "");
    const json_t *resources = json_object_get(node, "resources_total");
    if (!state || !name || !json_is_object(resources))
        return muster_error_set(err, -EPROTO, "a node lacks its state, address or resources");
    struct listed_host *host = host_list_entry(list, name, err);
    if (!host)
        return -E2BIG;
    host->slots = MIN(host->slots + node_slots(resources), HOST_LIST_MAX_SLOTS);
    return 0;
}

static int add_nodes(json_t *reply, GHashTable *list, struct muster_error *err) {
    json_t *nodes = NULL;
    json_int_t total = 0, fetched = 0, matching = 0;
    if (json_unpack(reply, "{s:{s:{s:o, s:I, s:I, s:I}}}", "data", "result", "result", &nodes,
                    "total", &total, "num_after_truncation", &fetched, "num_filtered",
                    &matching) < 0 ||
        !json_is_array(nodes))
        return muster_error_set(err, -EPROTO,
                                "the reply is not a node list; is this the dashboard's URL?");
    size_t count = json_array_size(nodes);
    if ((json_int_t)count < matching || fetched < total)
        return muster_error_set(err, -EMSGSIZE, "the node list is cut: %zu of %lld", count,
                                fetched < total ? total : matching);
    int r = 0;
    for (size_t i = 0; i < count && r == 0; i++)
        r = add_node(json_array_get(nodes, i), list, err);
    return r;
}

static int ray_poll(struct query *query, GHashTable *list, struct muster_error *err) {
    g_autoptr(json_t) reply = NULL;
    int r = fetch_nodes(query, &reply, err);
    if (r == 0)
        r = add_nodes(reply, list, err);
    return r < 0 ? muster_error_prefix(err, r, "asking Ray at %s", query->argument) : 0;
}

const struct source source_ray = {.scheme = "ray", .poll = ray_poll};
