#include <sys/resource.h>
#include <sys/wait.h>

#include "os/cleanup.h"
#include "os/process.h"
#include "tests/unit/discovery/fixture.h"

static void test_output_is_a_host_list(void **state) {
    struct fixture *f = *state;
    assert_string_equal(fixture_poll(f, "script:echo b:2; echo a; echo b:2; echo noise >&2"),
                        "a b=2");
    assert_string_equal(fixture_poll(f, "script:cat"), "");
    fixture_poll(f, "script:seq -f gpu%05g:8 10000; seq 100000 >&2");
    assert_int_equal(strlen(f->hosts) + 1, 10000 * strlen("gpu00000=8 "));
}

static void test_failures_say_why(void **state) {
    static const struct {
        const char *source, *message;
    } rows[] = {
        {"script:echo a; seq 9999 >&2; printf 'no quota\\n\\n' >&2; exit 3", "status 3: no quota"},
        {"script:./missing", "status 127: /bin/sh: "},
        {"script:echo a; kill -KILL $$", "was killed by SIGKILL"},
        {"script:echo looping >&2; yes a", "more than the limit of 4 MiB: looping"},
        {"script:printf 'a\\0b'", "is not UTF-8 text"},
        {"script:echo a b", "the output of `echo a b`, line 1: 'a b'"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++)
        assert_contains(fixture_poll(*state, rows[i].source), rows[i].message);
}

static void test_a_hang_kills_the_process_group(void **state) {
    struct fixture *f = *state;
    fixture_watch(f, "script:trap '' TERM; sleep 99 & echo $! >> pids; echo stuck >&2; wait", 500);
    await_failure(f, "did not finish in 500ms and was killed: stuck");
    await(f, process_is_gone(file_read_pid("pids")));
    assert_null(f->hosts);
}

static void test_free_kills_a_running_script(void **state) {
    struct fixture *f = *state;
    fixture_watch(f, "script:sleep 99 & echo $! > pid; wait", HOUR_MS);
    await(f, file_read_pid("pid"));
    fixture_reset(f);
    await(f, process_is_gone(file_read_pid("pid")));
}

static void test_a_background_child_neither_hangs_the_poll_nor_is_killed(void **state) {
    assert_string_equal(fixture_poll(*state, "script:sleep 99 & echo $! > pid; echo a"), "a");
    pid_t pid = file_read_pid("pid");
    assert_false(process_is_gone(pid));
    kill(pid, SIGKILL);
}

static void test_the_script_inherits_none_of_our_settings(void **state) {
    struct fixture *f = *state;
    MUSTER_AUTOCLOSE int inheritable = dup2(STDERR_FILENO, 77);
    assert_int_equal(inheritable, 77);
    assert_string_equal(fixture_poll(f, "script:test -e /proc/$$/fd/77 || echo closed"), "closed");

    assert_contains(fixture_poll(f, "script:kill -PIPE $$"), "was killed by SIGPIPE");

    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = 200;
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
    descriptor_limit_raise();
    assert_string_equal(fixture_poll(f, "script:echo limit:$(ulimit -Sn)"), "limit=200");
}

static void test_other_children_are_not_reaped(void **state) {
    pid_t other = fork();
    if (other == 0)
        _exit(0);
    assert_int_equal(waitid(P_PID, (id_t)other, &(siginfo_t){0}, WEXITED | WNOWAIT), 0);
    assert_string_equal(fixture_poll(*state, "script:echo a"), "a");
    assert_int_equal(waitpid(other, NULL, 0), other);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        fixture_test(test_output_is_a_host_list),
        fixture_test(test_failures_say_why),
        fixture_test(test_a_hang_kills_the_process_group),
        fixture_test(test_free_kills_a_running_script),
        fixture_test(test_a_background_child_neither_hangs_the_poll_nor_is_killed),
        fixture_test(test_the_script_inherits_none_of_our_settings),
        fixture_test(test_other_children_are_not_reaped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
