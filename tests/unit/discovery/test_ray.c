/* A loopback HTTP server plays the dashboard, with replies shaped like those of Ray 2.61. */
#include <event2/buffer.h>
#include <event2/http.h>
#include <unistd.h>

#include "common/address.h"
#include "os/cleanup.h"
#include "os/socket.h"
#include "tests/unit/discovery/fixture.h"

#define NODE(address, state, resources)                                                            \
    "{'node_ip': '" address "', 'state': '" state "', 'resources_total': {" resources "}}"
#define LIST(total, fetched, matching, nodes)                                                      \
    "{'result': true, 'msg': '', 'data': {'result': {'total': " #total                             \
    ", 'num_after_truncation': " #fetched ", 'num_filtered': " #matching ", 'result': [" nodes     \
    "]}}}"
#define ONE_NODE NODE("127.0.0.3", "ALIVE", "'CPU': 2.0")

struct dashboard {
    int status;
    const char *body; /* JSON, with ' for ". */
    char target[256], authorization[64];
};

static int listen_on_loopback(uint16_t *ret_port) {
    struct endpoint endpoint = {.host = "127.0.0.1"};
    struct muster_error err;
    int fd = endpoint_listen(&endpoint, &err);
    assert_true(fd >= 0);
    *ret_port = endpoint.port;
    return fd;
}

static void on_request(struct evhttp_request *request, void *self) {
    struct dashboard *dashboard = self;
    struct evkeyvalq *headers = evhttp_request_get_input_headers(request);
    g_strlcpy(dashboard->target, evhttp_request_get_uri(request), sizeof dashboard->target);
    g_strlcpy(dashboard->authorization, evhttp_find_header(headers, "Authorization") ?: "none",
              sizeof dashboard->authorization);
    g_autofree char *body = g_strdelimit(g_strdup(dashboard->body), "'", '"');
    evbuffer_add(evhttp_request_get_output_buffer(request), body, strlen(body));
    evhttp_send_reply(request, dashboard->status, "Reply", NULL);
}

/* `source_format` has a %u for the port. */
static const char *ask(struct fixture *f, struct dashboard *dashboard, const char *source_format) {
    uint16_t port = 0;
    struct evhttp *server = evhttp_new(f->base);
    evhttp_accept_socket(server, listen_on_loopback(&port));
    evhttp_set_gencb(server, on_request, dashboard);
    g_autofree char *source = g_strdup_printf(source_format, port);
    const char *outcome = fixture_poll(f, source);
    evhttp_free(server);
    return outcome;
}

static const char *ask_with_reply(struct fixture *f, int status, const char *body) {
    return ask(f, &(struct dashboard){.status = status, .body = body}, "ray:http://127.0.0.1:%u");
}

static void test_living_nodes_are_capped_by_their_resources(void **state) {
    static const struct {
        const char *body, *hosts;
    } rows[] = {
        {LIST(0, 0, 0, ""), ""},
        {LIST(2, 2, 2, NODE("127.0.0.4", "DEAD", "'CPU': 8.0") "," ONE_NODE), "127.0.0.3=2"},
        {LIST(2, 2, 2, NODE("127.0.0.3", "DEAD", "'CPU': 8.0") "," ONE_NODE), "127.0.0.3=2"},
        {LIST(2, 2, 2, ONE_NODE "," ONE_NODE), "127.0.0.3=4"},
        {LIST(1, 1, 1, NODE("::1", "ALIVE", "'CPU': 64.0, 'GPU': 8.0")), "::1=8"},
        {LIST(1, 1, 1, NODE("127.0.0.2", "ALIVE", "'memory': 1e9")), "127.0.0.2=0"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++)
        assert_string_equal(ask_with_reply(*state, 200, rows[i].body), rows[i].hosts);
}

static void test_doubtful_replies_are_failures(void **state) {
    static const struct {
        int status;
        const char *body, *message;
    } rows[] = {
        {200, LIST(3, 3, 3, ONE_NODE), "the node list is cut: 1 of 3"},
        {200, LIST(5, 1, 1, ONE_NODE), "the node list is cut: 1 of 5"},
        {200, LIST(1, 1, 1, "{'node_ip': '127.0.0.3'}"), "a node lacks"},
        {200, "{'result': false, 'msg': 'GCS is down'}", "reports an error: GCS is down"},
        {500, "{'result': false, 'msg': 'Traceback\\n  x\\nKeyError\\n'}", "an error: KeyError"},
        {200, "<html></html>", "not a node list"},
        {200, "{'result': true, 'data': {}}", "not a node list"},
        {404, "", "HTTP status 404"},
        {401, "", "set RAY_AUTH_TOKEN"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++)
        assert_contains(ask_with_reply(*state, rows[i].status, rows[i].body), rows[i].message);
}

static void test_the_request(void **state) {
    struct dashboard dashboard = {.status = 200, .body = LIST(1, 1, 1, ONE_NODE)};
    assert_string_equal(ask(*state, &dashboard, "ray:localhost:%u"), "127.0.0.3=2");
    assert_string_equal(dashboard.target, "/api/v0/nodes?limit=10000&detail=true");
    assert_string_equal(dashboard.authorization, "none");

    g_setenv("RAY_AUTH_TOKEN", "abc\n", TRUE);
    ask(*state, &dashboard, "ray:http://127.0.0.1:%u/proxy/#/overview");
    assert_true(g_str_has_prefix(dashboard.target, "/proxy/api/v0/nodes?"));
    assert_string_equal(dashboard.authorization, "Bearer abc");
    dashboard.status = 403;
    assert_contains(ask(*state, &dashboard, "ray:127.0.0.1:%u"), "check RAY_AUTH_TOKEN");
    g_unsetenv("RAY_AUTH_TOKEN");

    assert_contains(ask(*state, &dashboard, "ray:https://127.0.0.1:%u"), "as in ray:http://");
    assert_contains(ask(*state, &dashboard, "ray://127.0.0.1:%u"), "as in ray:http://");
}

static void test_a_silent_or_absent_server(void **state) {
    struct fixture *f = *state;
    uint16_t port = 0;
    int fd = listen_on_loopback(&port);
    g_autofree char *source = g_strdup_printf("ray:127.0.0.1:%u", port);
    fixture_watch(f, source, 100);
    await_failure(f, "no reply in 100ms");
    close(fd);
    await_failure(f, "cannot connect");
    assert_null(f->hosts);
}

static void test_a_reply_that_breaks_off(void **state) {
    struct fixture *f = *state;
    uint16_t port = 0;
    MUSTER_AUTOCLOSE int fd = listen_on_loopback(&port);
    g_autofree char *source = g_strdup_printf("ray:127.0.0.1:%u", port);
    fixture_watch(f, source, PATIENCE_MS);
    MUSTER_AUTOCLOSE int peer = -1;
    await(f, (peer = accept(fd, NULL, NULL)) >= 0);
    const char reply[] = "HTTP/1.1 200 OK\r\nContent-Length: 500\r\n\r\n{\"result\": tr";
    assert_int_equal(write(peer, reply, strlen(reply)), strlen(reply));
    shutdown(peer, SHUT_WR);
    await_failure(f, "before the reply was complete");
}

int main(void) {
    g_unsetenv("RAY_AUTH_TOKEN");
    const struct CMUnitTest tests[] = {
        fixture_test(test_living_nodes_are_capped_by_their_resources),
        fixture_test(test_doubtful_replies_are_failures),
        fixture_test(test_the_request),
        fixture_test(test_a_silent_or_absent_server),
        fixture_test(test_a_reply_that_breaks_off),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
