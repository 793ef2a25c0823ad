/* What the agent's checks need. The tests of discovery's scripts cover the blocking form. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "os/clock.h"
#include "os/command.h"
#include "tests/unit/unit.h"

/* Prints the pid of a descendant that has left the command's session. */
#define START_DAEMON "echo $(setsid sh -c 'echo $$; exec sleep 99 >/dev/null 2>&1' &); "

struct fixture {
    struct event_base *base;
    struct running_command *command;
    pid_t daemon;
    struct command_result result;
    bool has_ended, is_gone;
};

static void on_output(void *self, bool is_stderr, const char *bytes, size_t length) {
    g_autofree char *text = g_strndup(bytes, length);
    ((struct fixture *)self)->daemon = (pid_t)strtol(text, NULL, 10);
}

static void on_end(void *self, const struct command_result *result) {
    struct fixture *f = self;
    assert_false(f->has_ended);
    f->has_ended = true;
    f->result = *result;
}

static void on_gone(void *self) {
    struct fixture *f = self;
    assert_true(f->has_ended);
    g_clear_pointer(&f->command, command_free);
    f->is_gone = true;
}

static const struct command_observer observer = {on_output, on_end, on_gone};

static void start(struct fixture *f, const char *script, int64_t timeout_ms) {
    struct command_spec spec = {"it", (char *[]){"/bin/sh", "-c", (char *)script, NULL},
                                .timeout_ms = timeout_ms, .kills_descendants = true};
    struct muster_error err;
    f->command = command_start(f->base, &spec, &observer, f, &err);
    assert_non_null(f->command);
}

#define await(f, condition)                                                                        \
    while (!(condition))                                                                           \
    event_base_loop((f)->base, EVLOOP_ONCE)

static void assert_daemon_is_gone(const struct fixture *f) {
    assert_true(f->daemon > 0);
    assert_int_equal(kill(f->daemon, 0), -1);
}

static void test_descendants_die_at_the_exit(void **state) {
    struct fixture *f = *state;
    start(f, START_DAEMON "exit 3", HOUR_MS);
    await(f, f->is_gone);
    assert_int_equal(f->result.error, -EIO);
    assert_int_equal(f->result.exit_code, 3);
    assert_daemon_is_gone(f);
}

static void test_descendants_die_at_the_time_out(void **state) {
    struct fixture *f = *state;
    start(f, START_DAEMON "sleep 99", 2 * SECOND_MS);
    await(f, f->is_gone);
    assert_int_equal(f->result.error, -ETIMEDOUT);
    assert_daemon_is_gone(f);
}

static void test_descendants_die_when_it_is_freed(void **state) {
    struct fixture *f = *state;
    start(f, START_DAEMON "sleep 99", HOUR_MS);
    await(f, f->daemon);
    pid_t monitor = command_pid(f->command);
    command_free(f->command);
    assert_int_equal(waitpid(monitor, NULL, 0), monitor);
    assert_daemon_is_gone(f);
}

static void test_the_status_survives_another_reaper(void **state) {
    struct fixture *f = *state;
    start(f, "kill -USR1 $$", HOUR_MS);
    assert_int_equal(waitpid(-1, NULL, 0), command_pid(f->command));
    await(f, f->is_gone);
    assert_int_equal(f->result.signo, SIGUSR1);
}

static void test_a_killed_monitor_ends_the_command(void **state) {
    struct fixture *f = *state;
    start(f, "exec sleep 99", HOUR_MS);
    kill(command_pid(f->command), SIGKILL);
    await(f, f->is_gone);
    assert_int_equal(f->result.signo, SIGKILL);
}

static void test_a_missing_program_is_an_error_at_the_start(void **state) {
    struct fixture *f = *state;
    struct command_spec spec = {"it", (char *[]){"/no/such/program", NULL}, .timeout_ms = HOUR_MS};
    struct muster_error err;
    assert_null(command_start(f->base, &spec, &observer, f, &err));
    assert_contains(err.message, "No such file");
    assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
}

static int set_up(void **state) {
    struct fixture *f = *state = g_new0(struct fixture, 1);
    f->base = event_base_new();
    return 0;
}

static int tear_down(void **state) {
    event_base_free(((struct fixture *)*state)->base);
    g_free(*state);
    return 0;
}

#define fixture_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        fixture_test(test_descendants_die_at_the_exit),
        fixture_test(test_descendants_die_at_the_time_out),
        fixture_test(test_descendants_die_when_it_is_freed),
        fixture_test(test_the_status_survives_another_reaper),
        fixture_test(test_a_killed_monitor_ends_the_command),
        fixture_test(test_a_missing_program_is_an_error_at_the_start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
