/* An account may stop its own processes, but must not stop the agent with them. */
#include <glib.h>
#include <grp.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/files.h"
#include "tests/unit/unit.h"
#include "worker/account/lender.h"

/* These take the C library's place: the stop comes just as the process becomes the account's. */
int setgroups(size_t n, const gid_t *groups) {
    return 0;
}

int setresuid(uid_t ruid, uid_t euid, uid_t suid) {
    return raise(SIGSTOP);
}

static void test_one_that_is_stopped_before_its_exec_is_not_waited_for(void **state) {
    g_autofree char *dir = g_dir_make_tmp(NULL, NULL);
    struct event_base *base = event_base_new();
    struct muster_error err;
    struct supervisor *supervisor = supervisor_new(base, dir, -1, &err);
    const struct account account = {.uid = getuid(), .gid = getgid()};
    struct lender *lender = lender_start(supervisor, &account, -1, -1, &err);
    int status = 0;
    assert_int_equal(waitpid(lender->pid, &status, 0), lender->pid);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    lender_free(lender);
    supervisor_free(supervisor);
    event_base_free(base);
    remove_tree(dir);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_one_that_is_stopped_before_its_exec_is_not_waited_for)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
