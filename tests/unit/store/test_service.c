#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "os/cleanup.h"
#include "store/service.h"
#include "tests/unit/store/fixture.h"

static struct store_service *start(uint16_t *ret_port) {
    struct muster_error err;
    struct store_service *service =
        store_service_start(loopback_listen(ret_port), NULL, NULL, NULL, 0, NULL, &err);
    if (!service)
        fail_msg("%s", err.message);
    return service;
}

/* The reply to the PING shows that the WAIT in the same packet was read. */
static int connect_and_wait(uint16_t port) {
    int fd = loopback_connect(port);
    g_autoptr(GString) wire = wire_new();
    PUT(wire, C10D_PING);
    PUT(wire, C10D_WAIT, .list = keys_named("k"));
    assert_int_equal(write(fd, wire->str, wire->len), wire->len);
    uint32_t nonce;
    assert_int_equal(read(fd, &nonce, sizeof nonce), sizeof nonce);
    return fd;
}

/* Those that are open and have none of `flags`. */
static int count_descriptors(int flags) {
    int count = 0;
    for (int fd = 0; fd < 256; fd++)
        count += fcntl(fd, F_GETFD) >= 0 && !(fcntl(fd, F_GETFD) & flags);
    return count;
}

static void test_descriptors_are_neither_inherited_nor_left(void **state) {
    int open_before = count_descriptors(0), inheritable_before = count_descriptors(FD_CLOEXEC);
    for (int generation = 0; generation < 20; generation++) {
        uint16_t port;
        struct store_service *service = start(&port);
        MUSTER_AUTOCLOSE int client = connect_and_wait(port);
        assert_int_equal(count_descriptors(FD_CLOEXEC), inheritable_before);
        store_service_stop(service);
    }
    assert_int_equal(count_descriptors(0), open_before);
}

static void test_stop_hangs_up_even_if_a_child_has_the_sockets(void **state) {
    uint16_t port;
    struct store_service *service = start(&port);
    MUSTER_AUTOCLOSE int client = connect_and_wait(port);
    int lifeline[2];
    assert_int_equal(pipe(lifeline), 0);
    char byte;
    pid_t child = fork();
    if (child == 0) {
        close(lifeline[1]);
        _exit(read(lifeline[0], &byte, 1) != 0);
    }
    store_service_stop(service);
    assert_int_equal(read(client, &byte, 1), 0);
    assert_int_equal(loopback_connect(port), -ECONNREFUSED);
    close(lifeline[0]);
    close(lifeline[1]);
    assert_int_equal(waitpid(child, NULL, 0), child);
}

/* If the store's thread could take the signal, it would end this process. */
static void test_signals_are_left_to_the_owner(void **state) {
    uint16_t port;
    struct store_service *service = start(&port);
    sigset_t wanted, before;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR1);
    sigprocmask(SIG_BLOCK, &wanted, &before);
    assert_false(sigismember(&before, SIGUSR1));
    kill(getpid(), SIGUSR1);
    MUSTER_AUTOCLOSE int client = connect_and_wait(port);
    assert_int_equal(sigwaitinfo(&wanted, NULL), SIGUSR1);
    sigprocmask(SIG_SETMASK, &before, NULL);
    store_service_stop(service);
}

static void test_a_failed_start_closes_the_port(void **state) {
    int open_before = count_descriptors(0);
    uint16_t port;
    struct muster_error err;
    assert_null(store_service_start(loopback_listen(&port), (char *[]){"head", NULL}, NULL, NULL, 0,
                                    NULL, &err));
    assert_contains(err.message, "'head'");
    assert_int_equal(count_descriptors(0), open_before);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_descriptors_are_neither_inherited_nor_left),
        cmocka_unit_test(test_stop_hangs_up_even_if_a_child_has_the_sockets),
        cmocka_unit_test(test_signals_are_left_to_the_owner),
        cmocka_unit_test(test_a_failed_start_closes_the_port),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
