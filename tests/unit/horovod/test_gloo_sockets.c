#include <netinet/in.h>
#include <poll.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <unistd.h>

#include "compat/horovod/agent/gloo_sockets.h"
#include "tests/unit/unit.h"

/* As Gloo publishes it. */
struct gloo_address {
    union {
        struct sockaddr_in in;
        struct sockaddr_storage storage;
    };
    ssize_t sequence;
};

/* Returns the calling end of a connection that nobody accepts. */
static int dial_new_listener(struct gloo_address *ret, int *ret_listener, time_t timeout) {
    *ret = (struct gloo_address){.in = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}}};
    struct sockaddr *address = (struct sockaddr *)&ret->in;
    int listener = *ret_listener = socket(AF_INET, SOCK_STREAM, 0);
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    assert_false(bind(listener, address, sizeof ret->in) || listen(listener, 1) ||
                 getsockname(listener, address, &(socklen_t){sizeof ret->in}) ||
                 connect(fd, address, sizeof ret->in));
    struct timeval limit = {timeout, 0};
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    return fd;
}

static bool is_shut(int fd) {
    return poll(&(struct pollfd){fd, POLLIN, 0}, 1, 0) > 0;
}

static void spares_sockets_that_are_not_gloos(void **state) {
    struct gloo_address published[2], unpublished;
    int listeners[3];
    int without_timeouts = dial_new_listener(&published[0], &listeners[0], 0);
    int gloos = dial_new_listener(&published[1], &listeners[1], 30);
    int at_another_port = dial_new_listener(&unpublished, &listeners[2], 30);
    struct gloo_ports ports = {0};
    gloo_ports_add(&ports, (uint8_t *)published, sizeof published);

    int count = gloo_sockets_shut(getpid(), &ports);
    if (count < 0)
        skip(); /* pidfd_getfd is not to be had here. */
    assert_int_equal(count, 1);
    assert_true(is_shut(gloos));
    assert_false(is_shut(without_timeouts) || is_shut(at_another_port));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(spares_sockets_that_are_not_gloos)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
