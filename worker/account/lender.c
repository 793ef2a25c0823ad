#include "worker/account/lender.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <signal.h>
#include <time.h>

#include "os/child.h"
#include "os/cleanup.h"

struct loan {
    const struct account *account;
    int fds[2];
};

/* The agent's loop waits for the exec, and the account could stop this process before it. An exec
 * deletes the timer. */
static bool limit_time_to_exec(void) {
    struct sigevent end = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    timer_t timer;
    return timer_create(CLOCK_MONOTONIC, &end, &timer) == 0 &&
           timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_sec = 1}, NULL) == 0;
}

static void after_fork(void *self) {
    const struct loan *loan = self;
    for (size_t i = 0; i < G_N_ELEMENTS(loan->fds); i++)
        fcntl(loan->fds[i], F_SETFD, 0);
    if (!limit_time_to_exec() || chdir("/") < 0 || account_become(loan->account) < 0)
        _exit(127);
}

/* It must exec, since the account can read its memory. */
struct lender *lender_start(struct supervisor *supervisor, const struct account *account,
                            int first_fd, int second_fd, struct muster_error *err) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) {
        muster_error_errno(err, errno, "cannot start a process");
        return NULL;
    }
    MUSTER_AUTOCLOSE int read_fd = ends[0];
    MUSTER_AUTOCLOSE int write_fd = ends[1];
    struct loan loan = {account, {first_fd, second_fd}};
    struct child_spec spec = {
        (char *[]){"/bin/cat", NULL}, (char *[]){NULL}, read_fd, -1, -1, after_fork, &loan};
    pid_t pid = child_spawn(&spec, err);
    if (pid < 0)
        return NULL;
    supervisor_add_helper(supervisor, pid);
    return g_memdup2(&(struct lender){pid, g_steal_fd(&write_fd)}, sizeof(struct lender));
}

void lender_free(struct lender *lender) {
    close(lender->input_fd);
    g_free(lender);
}
