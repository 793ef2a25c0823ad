#include "worker/exec/keeper.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/child.h"
#include "os/clock.h"
#include "worker/exec/early.h"
#include "worker/exec/keeper_child.h"
#include "worker/exec/pipeline.h"
#include "worker/exec/signalling.h"

/* A host's deadline brings the kill time forward, and the agent may freeze before it says more. */
#define LEASE_READ_MS 1000
/* While killing, look again this often for orphans that came without a SIGCHLD. */
#define SWEEP_MS 50
/* For helpers to end by themselves. torch_shm_manager waits 2 s before it cleans up. */
#define HELPERS_MS (4 * SECOND_MS)

struct watch {
    pid_t child;
    bool child_has_exited, is_killing;
    int64_t helpers_end_ms;
    int signal_for_the_rest; /* Once those that have had it are gone; or 0. */
    struct notified notified;
    struct pipelines pipelines;
    struct early early;
};

static void begin_killing(struct watch *watch) {
    if (watch->is_killing)
        return;
    watch->is_killing = true;
    early_dismiss(&watch->early);
    watch->helpers_end_ms = clock_now_ms() + HELPERS_MS;
    if (!watch->child_has_exited)
        kill(watch->child, SIGKILL);
}

static void sweep(const struct watch *watch) {
    if (clock_now_ms() < watch->helpers_end_ms && signalling_kill_all_but_helpers(watch->child))
        return;
    if (!watch->child_has_exited)
        kill(-watch->child, SIGKILL);
    kill_children(NULL, NULL);
}

static void give_notice(struct watch *watch, int signo) {
    early_dismiss(&watch->early);
    signalling_notify(watch->child, watch->child_has_exited, signo, &watch->notified);
    watch->signal_for_the_rest = watch->notified.has_trainer ? signo : 0;
    if (watch->notified.may_have_noticed)
        keeper_say(KEEPER_CONTROL, KEEPER_NOTICED, signo);
}

/* Exits when the last descendant has been reaped. */
static void reap(struct watch *watch) {
    int status;
    pid_t pid;
    while ((pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0) {
        early_note_exit(&watch->early, pid, status);
        if (pipelines_take(&watch->pipelines, pid, status, watch->child, watch->notified.count) ||
            pid != watch->child)
            continue;
        watch->child_has_exited = true;
        early_dismiss(&watch->early);
        const struct untraced_pipeline *untraced = &watch->pipelines.untraced;
        if (pipelines_have_missed_end(&watch->pipelines))
            for (size_t i = 0; i < untraced->count; i++)
                keeper_say(KEEPER_CONTROL, KEEPER_UNTRACED, (int)untraced->pipes[i]);
        keeper_say(KEEPER_CONTROL, KEEPER_EXITED, pipelines_status(&watch->pipelines, status));
    }
    if (pid < 0)
        _exit(EXIT_SUCCESS);
    if (!watch->child_has_exited || watch->is_killing || signalling_any_is_left(&watch->notified))
        return;
    watch->notified.count = 0;
    if (watch->signal_for_the_rest)
        give_notice(watch, watch->signal_for_the_rest);
    /* Daemons never get a notice, so there is nothing to wait for. */
    if (watch->notified.count == 0 && kill(-watch->child, 0) < 0)
        begin_killing(watch);
}

static void signal_child(struct watch *watch, int signo) {
    pid_t child = watch->child;
    early_dismiss(&watch->early);
    if (!watch->is_killing && signalling_is_for_wrapped(child, signo)) {
        keeper_say(KEEPER_CONTROL, KEEPER_WRAPPED, signo);
        give_notice(watch, signo);
        return;
    }
    struct task_status status = task_status_of(child);
    if (task_may_notice(&status, signo))
        keeper_say(KEEPER_CONTROL, KEEPER_NOTICED, signo);
    kill(child, signo);
}

static void obey(struct watch *watch, struct keeper_packet order) {
    if (order.word == KEEPER_KILL_ALL) {
        begin_killing(watch);
    } else if (order.word == KEEPER_NOTICE) {
        if (!watch->is_killing)
            give_notice(watch, order.value);
    } else if (watch->child_has_exited) {
        return;
    } else if (order.word == KEEPER_BEGUN) {
        pipelines_begin(&watch->pipelines);
    } else {
        signal_child(watch, order.value);
    }
}

static void hear_early(struct watch *watch) {
    pid_t interpreter = watch->early.pid;
    if (interpreter && early_hear(&watch->early, watch->child_has_exited ? 0 : watch->child))
        watch->child = interpreter;
}

static _Noreturn void keep_watch(const struct keeper_plan *plan, pid_t child, int exits_fd) {
    static struct watch watch;
    watch.child = child;
    struct pollfd fds[] = {
        {exits_fd, POLLIN, 0}, {KEEPER_CONTROL, POLLIN, 0}, {-1, POLLIN, 0}, {-1, POLLIN, 0}};
    setpgid(child, child);
    early_fork(&watch.early, plan);
    for (int fd = KEEPER_STDOUT; fd <= KEEPER_GATE; fd++)
        close(fd);
    close(KEEPER_EARLY_LINE);
    close(KEEPER_EARLY_LISTENER);
    for (;;) {
        /* Most often the child was all there was, and /proc need not be read. */
        reap(&watch);
        struct keeper_packet order;
        if (fds[1].revents && recv(KEEPER_CONTROL, &order, sizeof order, 0) != sizeof order) {
            order.word = KEEPER_KILL_ALL;
            fds[1].fd = -1;
        }
        if (fds[1].revents)
            obey(&watch, order);
        if (fds[2].revents)
            hear_early(&watch);
        if (fds[3].revents)
            pipelines_begin(&watch.pipelines);
        fds[2].fd = watch.early.pid ? watch.early.line_fd : -1;
        int64_t wait_ms = plan->lease_end_ms ? *plan->lease_end_ms - clock_now_ms() : INT_MAX;
        if (wait_ms <= 0) {
            begin_killing(&watch);
            watch.helpers_end_ms = 0;
        }
        if (watch.is_killing)
            sweep(&watch);
        int64_t look_ms =
            watch.child_has_exited ? wait_ms : pipelines_look(&watch.pipelines, watch.child);
        wait_ms = look_ms < wait_ms ? look_ms : wait_ms;
        fds[3].fd = watch.pipelines.command_fd ?: -1;
        poll(fds, sizeof fds / sizeof *fds,
             watch.is_killing ? SWEEP_MS
                              : (int)(wait_ms < LEASE_READ_MS ? wait_ms : LEASE_READ_MS));
        struct signalfd_siginfo info;
        while (read(exits_fd, &info, sizeof info) > 0)
            continue;
    }
}

static void arrange_descriptors(const int *given) {
    int moved[KEEPER_FD_COUNT];
    for (int i = 0; i < KEEPER_FD_COUNT; i++)
        if ((moved[i] = fcntl(given[i], F_DUPFD, KEEPER_FD_COUNT)) < 0)
            keeper_give_up(given[KEEPER_CONTROL], KEEPER_CANNOT_FORK);
    for (int i = 0; i < KEEPER_FD_COUNT; i++)
        dup2(moved[i], i);
    closefrom(KEEPER_FD_COUNT);
}

static int open_exits(void) {
    sigset_t exits;
    sigemptyset(&exits);
    sigaddset(&exits, SIGCHLD);
    return signalfd(-1, &exits, SFD_NONBLOCK);
}

_Noreturn void keeper_run(const struct keeper_plan *plan) {
    setsid();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    arrange_descriptors(plan->fds);
    int exits_fd = open_exits();
    pid_t self = getpid();
    pid_t child = exits_fd < 0 ? -1 : fork();
    if (child < 0)
        keeper_give_up(KEEPER_CONTROL, KEEPER_CANNOT_FORK);
    helper_retitle(child == 0 ? "rank-held" : "rank-keeper");
    if (child == 0)
        keeper_child_run(plan, self);
    keep_watch(plan, child, exits_fd);
}
