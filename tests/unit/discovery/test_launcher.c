#include <sys/wait.h>
#include <unistd.h>

#include "discovery/launcher.h"
#include "os/log.h"
#include "tests/unit/discovery/fixture.h"

#define TOKEN "s3cret-token"
#define HOSTS(...) ((const char *const[]){__VA_ARGS__, NULL})
/* Shell text that blocks until the file "go" exists, or the test's folder no longer does. */
#define UNTIL_GO "while [ ! -e go ] && [ -e remote ]; do sleep 0.05; done; "

static struct launcher *launcher_running(struct fixture *f, const char *body) {
    g_autofree char *script = g_strconcat("#!/bin/sh\n", body, "\n", NULL);
    /* An earlier launcher's thread may fork, and its child would hold the script open for writing.
     */
    file_put("text", script);
    assert_true(g_spawn_command_line_sync("install text remote", NULL, NULL, NULL, NULL));
    struct muster_error err;
    struct launcher *launcher =
        launcher_new(f->base, "./remote {host} 'two words' --name={host}", TOKEN, &err);
    assert_non_null(launcher);
    return launcher;
}

static void test_bad_templates_are_refused(void **state) {
    struct fixture *f = *state;
    static const struct {
        const char *template, *message;
    } rows[] = {
        {"", "cannot read the launch command"},
        {"sh '{host}", "cannot read the launch command"},
        {"sh -c true", "lacks {host}"},
        {"A=1 sh {host}", "'A=1', which is not a program"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        struct muster_error err;
        assert_null(launcher_new(f->base, rows[i].template, TOKEN, &err));
        assert_contains(err.message, rows[i].message);
    }
}

static void test_the_token_is_only_on_stdin(void **state) {
    struct fixture *f = *state;
    struct launcher *launcher = launcher_running(
        f,
        "cat > stdin; env > env; printf '<%s>' \"$@\" > args; echo >> args; cat stdin >&2; false");
    launcher_set_missing(launcher, HOSTS("::1"));
    await(f, launcher_failure(launcher, "::1"));
    assert_string_equal(launcher_failure(launcher, "::1"),
                        "./remote exited with status 1: [token]");
    assert_true(file_has("stdin", TOKEN "\n"));
    assert_true(file_has("args", "<::1><two words><--name=::1>\n"));
    assert_false(file_has("env", TOKEN));
    launcher_free(launcher);
}

static void test_unsafe_names_are_never_run(void **state) {
    struct fixture *f = *state;
    struct launcher *launcher = launcher_running(f, "echo \"$1\" >> runs");
    const char *const *hosts = HOSTS("-v", "a;b", "a b", "$(a)", "a\nb", "u@a", "", "gpu_1.test");
    launcher_set_missing(launcher, hosts);
    for (; hosts[1]; hosts++)
        assert_contains(launcher_failure(launcher, *hosts), "not safe on a command line");
    await(f, file_has("runs", "gpu_1.test\n"));
    assert_int_equal(file_count_lines("runs"), 1);
    launcher_free(launcher);
}

static void test_failures_back_off_until_the_host_is_dropped(void **state) {
    struct fixture *f = *state;
    struct launcher *launcher =
        launcher_running(f, "echo >> $1; echo banner >&2; echo refused >&2; exit 255");
    int64_t started_ms = clock_now_ms();
    launcher_set_missing(launcher, HOSTS("a", "b"));
    await(f, launcher_failure(launcher, "a") && launcher_failure(launcher, "b"));
    assert_string_equal(launcher_failure(launcher, "a"),
                        "./remote exited with status 255: refused");
    unsigned runs_of_b = file_count_lines("b");
    await(f, (launcher_set_missing(launcher, HOSTS("a")), file_count_lines("a") >= 3));
    assert_true(clock_now_ms() - started_ms > 2500); /* Waits of 1s and 2s. */
    assert_int_equal(file_count_lines("b"), runs_of_b);
    launcher_free(launcher);
}

static void test_a_foreground_agent_is_started_again_only_after_it_ends(void **state) {
    struct fixture *f = *state;
    struct launcher *launcher = launcher_running(f, "echo >> $1; " UNTIL_GO "echo died >&2; false");
    launcher_set_missing(launcher, HOSTS("a"));
    await(f, file_count_lines("a") == 1);
    launcher_set_missing(launcher, HOSTS(NULL));
    launcher_set_missing(launcher, HOSTS("a", "b"));
    await(f, file_count_lines("b") == 1);
    assert_int_equal(file_count_lines("a"), 1);
    file_put("go", "");
    await(f, file_count_lines("a") >= 2);
    assert_contains(launcher_failure(launcher, "a"), "died");
    launcher_free(launcher);
}

static void test_an_agent_that_never_joins_is_reported(void **state) {
    struct fixture *f = *state;
    struct launcher *launcher =
        launcher_running(f, "echo >> $1; [ $1 = daemon ] && exit; echo dialling >&2; " UNTIL_GO);
    launcher_set_missing(launcher, HOSTS("daemon", "foreground"));
    await(f, launcher_failure(launcher, "daemon"));
    assert_contains(launcher_failure(launcher, "daemon"), "succeeded, but no agent joined");
    assert_int_equal(file_count_lines("daemon"), 1);
    await(f, file_count_lines("daemon") == 2 && launcher_failure(launcher, "foreground"));
    assert_contains(launcher_failure(launcher, "foreground"), "joined within 15s: dialling");
    assert_int_equal(file_count_lines("foreground"), 1);
    launcher_set_missing(launcher, HOSTS(NULL));
    assert_null(launcher_failure(launcher, "daemon"));
    assert_null(launcher_failure(launcher, "foreground"));
    launcher_free(launcher);
}

static void test_few_start_at_once(void **state) {
    struct fixture *f = *state;
    struct launcher *launcher = launcher_running(f, "echo $1 >> runs; " UNTIL_GO);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    for (int i = 0; i < 40; i++) {
        g_autofree char *name = g_strdup_printf("gpu%d", i);
        g_strv_builder_add(builder, name);
    }
    g_auto(GStrv) hosts = g_strv_builder_end(builder);
    launcher_set_missing(launcher, (const char *const *)hosts);
    await(f, file_count_lines("runs") >= 32);
    launcher_set_missing(launcher, (const char *const *)hosts + 2); /* Two have joined. */
    await(f, file_has("runs", "gpu32\n") && file_has("runs", "gpu33\n"));
    assert_int_equal(file_count_lines("runs"), 34);
    launcher_free(launcher);
}

static void test_free_kills_nothing(void **state) {
    struct fixture *f = *state;
    struct launcher *launcher = launcher_running(f, "echo > began; " UNTIL_GO "echo > lived");
    launcher_set_missing(launcher, HOSTS("a"));
    await(f, file_count_lines("began"));
    launcher_free(launcher);
    file_put("go", "");
    await(f, file_count_lines("lived"));
}

static void test_agents_outlive_a_killed_process_group(void **state) {
    struct fixture *f = *state;
    pid_t coordinator = fork();
    if (coordinator == 0) {
        setpgid(0, 0);
        alarm(PATIENCE_MS / SECOND_MS);
        f->base = event_base_new();
        launcher_set_missing(
            launcher_running(f, "echo > began; " UNTIL_GO "echo; echo log >&2 && echo > lived"),
            HOSTS("a"));
        event_base_dispatch(f->base);
        _exit(1);
    }
    await(f, file_count_lines("began"));
    assert_int_equal(kill(-coordinator, SIGKILL), 0);
    waitpid(coordinator, NULL, 0);
    file_put("go", "");
    await(f, file_count_lines("lived"));
}

int main(void) {
    log_set_style(LOG_SILENT);
    const struct CMUnitTest tests[] = {
        fixture_test(test_agents_outlive_a_killed_process_group), /* Forks, so before any thread. */
        fixture_test(test_bad_templates_are_refused),
        fixture_test(test_the_token_is_only_on_stdin),
        fixture_test(test_unsafe_names_are_never_run),
        fixture_test(test_failures_back_off_until_the_host_is_dropped),
        fixture_test(test_a_foreground_agent_is_started_again_only_after_it_ends),
        fixture_test(test_an_agent_that_never_joins_is_reported),
        fixture_test(test_few_start_at_once),
        fixture_test(test_free_kills_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
