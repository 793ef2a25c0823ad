/* Which open files count as a checkpoint in the writing. A shell stands for the keeper, and its
 * child holds the file. */
#include <glib.h>
#include <signal.h>
#include <sys/wait.h>

#include "common/duration.h"
#include "os/child.h"
#include "os/files.h"
#include "tests/unit/unit.h"
#include "worker/rank/checkpoint_probe.h"

#define BINARY "head -c 1000 /dev/zero"

static void on_looked(void *ret_count, const struct checkpoint_writer *writers, size_t count) {
    *(size_t *)ret_count = count;
}

/* Runs `script` in a folder of its own, and then looks twice. Returns what the last look found. */
static bool is_writing(const char *script, int64_t long_open_ms) {
    g_autofree char *dir = g_dir_make_tmp(NULL, NULL);
    g_autofree char *ready = g_build_filename(dir, "ready", NULL);
    g_autofree char *command =
        g_strdup_printf("cd %s; { %s; touch ready; exec sleep 600; } & wait", dir, script);
    struct muster_error err;
    pid_t keeper = child_spawn(
        &(struct child_spec){(char *[]){"sh", "-c", command, NULL}, NULL, -1, -1, -1}, &err);
    assert_true(keeper > 0);
    while (file_size(ready) < 0)
        g_usleep(1000);
    struct event_base *base = event_base_new();
    size_t count = 0;
    struct checkpoint_probe *probe = checkpoint_probe_new(base, long_open_ms, on_looked, &count);
    for (int i = 0; i < 2; i++) {
        g_usleep(20000);
        checkpoint_probe_look(probe, &keeper, 1, SIGTERM);
        event_base_dispatch(base);
    }
    checkpoint_probe_free(probe);
    event_base_free(base);
    kill(-keeper, SIGKILL);
    waitpid(keeper, NULL, 0);
    remove_tree(dir);
    return count > 0;
}

static void test_what_is_a_checkpoint(void **state) {
    static const struct {
        const char *name, *script;
        bool is_checkpoint;
        int64_t long_open_ms;
    } rows[] = {
        {"binary data", "exec 3>a; " BINARY " >&3", true},
        {"on standard output", "exec >a; " BINARY, true},
        {"a file that has just been emptied", "exec 3>a", true},
        {"lines under a checkpoint's name", "exec 3>trainer_state.json; echo 1 >&3", true},
        {"weights with 'log' in their name", "exec 3>log_1.pt; " BINARY " >&3", true},
        {"not one that is closed", BINARY " >a", false},
        {"nor one that is read", BINARY " >a; exec 3<a", false},
        {"nor one that is appended to", "exec 3>>a; " BINARY " >&3", false},
        {"nor one that is deleted", "exec 3>a; " BINARY " >&3; rm a", false},
        {"nor one that has stopped growing", "exec 3>a; " BINARY " >&3; touch -d -1min a", false},
        {"nor one that has long been open", "exec 3>a; " BINARY " >&3", false, 10},
        {"nor lines", "exec 3>a; echo 1 >&3", false},
        {"nor a log by its name", "exec 3>checkpoint.log; " BINARY " >&3", false},
        {"nor standard error", "exec >a 2>&1; " BINARY, false},
        {"nor standard output that is still empty", "exec >a", false},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++)
        if (is_writing(rows[i].script, rows[i].long_open_ms ?: HOUR_MS) != rows[i].is_checkpoint)
            fail_msg("%s", rows[i].name);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_what_is_a_checkpoint)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
