/* Runs in namespaces of its own, where the only resolver is the test's, on loopback. */
#include <arpa/inet.h>
#include <event2/dns.h>
#include <event2/dns_struct.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>

#include "os/cleanup.h"
#include "tests/unit/discovery/fixture.h"

static bool is_isolated;

static bool enter_namespaces(void) {
    g_autofree char *uid_map = g_strdup_printf("0 %u 1", getuid());
    g_autofree char *gid_map = g_strdup_printf("0 %u 1", getgid());
    if (unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET) < 0)
        return false;
    const char *const settings[][2] = {{"/proc/self/setgroups", "deny"},
                                       {"/proc/self/uid_map", uid_map},
                                       {"/proc/self/gid_map", gid_map}};
    for (size_t i = 0; i < G_N_ELEMENTS(settings); i++) {
        FILE *file = fopen(settings[i][0], "we");
        if (file) {
            fputs(settings[i][1], file);
            fclose(file);
        }
    }
    MUSTER_AUTOCLOSE int fd = socket(AF_INET, SOCK_DGRAM, 0);
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    return ioctl(fd, SIOCSIFFLAGS, &loopback) == 0 &&
           mount("none", "/etc", "tmpfs", 0, NULL) == 0 &&
           g_file_set_contents("/etc/nsswitch.conf", "hosts: dns\n", -1, NULL) &&
           g_file_set_contents("/etc/resolv.conf", "nameserver 127.0.0.1\nsearch .\n", -1, NULL);
}

static void on_question(struct evdns_server_request *request, void *unused) {
    const struct evdns_server_question *question = request->questions[0];
    if (g_str_equal(question->name, "pods.test")) {
        struct in_addr four[] = {{inet_addr("127.0.0.9")}, {inet_addr("127.0.0.3")}};
        for (size_t i = 0; i < G_N_ELEMENTS(four) && question->type == EVDNS_TYPE_A; i++)
            evdns_server_request_add_a_reply(request, question->name, 1, &four[i], 0);
        if (question->type == EVDNS_TYPE_AAAA)
            evdns_server_request_add_aaaa_reply(request, question->name, 1, &in6addr_loopback, 0);
    }
    int code = g_str_equal(question->name, "broken.test")    ? DNS_ERR_SERVERFAILED
               : g_str_equal(question->name, "unknown.test") ? DNS_ERR_NOTEXIST
                                                             : DNS_ERR_NONE;
    evdns_server_request_set_flags(request, EVDNS_FLAGS_AA);
    evdns_server_request_respond(request, code);
}

static void test_answers_of_a_resolver(void **state) {
    struct fixture *f = *state;
    if (!is_isolated)
        skip();
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0);
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(53), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    assert_int_equal(bind(fd, (struct sockaddr *)&address, sizeof address), 0);
    struct evdns_server_port *server =
        evdns_add_server_port_with_base(f->base, fd, 0, on_question, NULL);
    assert_string_equal(fixture_poll(f, "dns:pods.test"), "127.0.0.3 127.0.0.9 ::1");
    assert_string_equal(fixture_poll(f, "dns:unknown.test"), "");
    assert_string_equal(fixture_poll(f, "dns:no-addresses.test"), "");
    assert_contains(fixture_poll(f, "dns:broken.test"), "failed: cannot look up broken.test");
    evdns_close_server_port(server); /* Closes the socket too. */
    assert_contains(fixture_poll(f, "dns:pods.test"), "failed: cannot look up pods.test");
}

static void test_names_that_need_no_resolver(void **state) {
    assert_string_equal(fixture_poll(*state, "dns:127.0.0.3"), "127.0.0.3");
    assert_string_equal(fixture_poll(*state, "dns:0:0::1"), "::1");
    assert_contains(fixture_poll(*state, "dns:pods.test:29300"), "without a scheme or a port");
}

int main(void) {
    is_isolated = enter_namespaces();
    const struct CMUnitTest tests[] = {
        fixture_test(test_answers_of_a_resolver),
        fixture_test(test_names_that_need_no_resolver),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
