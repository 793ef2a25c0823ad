#include "worker/exec/keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "os/child.h"
#include "os/cleanup.h"
#include "os/clock.h"
#include "os/process.h"
#include "worker/exec/pipeline.h"
#include "worker/exec/signalling.h"

/* A host's deadline brings the kill time forward, and the agent may freeze before it says more. */
#define LEASE_READ_MS 1000
/* While killing, look again this often for orphans that came without a SIGCHLD. */
#define SWEEP_MS 50
/* For helpers to end by themselves. torch_shm_manager waits 2 s before it cleans up. */
#define HELPERS_MS (4 * SECOND_MS)

static void say(int fd, enum keeper_word word, int value) {
    struct keeper_packet packet = {word, value};
    send(fd, &packet, sizeof packet, MSG_NOSIGNAL);
}

static _Noreturn void give_up(int fd, enum keeper_word word) {
    say(fd, word, errno);
    _exit(127);
}

static void put_variable(char **env, char *variable) {
    size_t prefix = strcspn(variable, "=") + 1;
    while (*env && strncmp(*env, variable, prefix) != 0)
        env++;
    *env = variable;
}

static const char *find_program(char *const *candidates) {
    int cause = ENOENT;
    for (; *candidates; candidates++) {
        struct stat info;
        if (stat(*candidates, &info) < 0)
            continue;
        if (S_ISREG(info.st_mode) && access(*candidates, X_OK) == 0)
            return *candidates;
        cause = S_ISDIR(info.st_mode) ? EISDIR : EACCES;
    }
    errno = cause;
    return NULL;
}

/* Left to exec, this would be found on one host at a time, and only once the job had its size. */
static bool lacks_interpreter(const char *program) {
    char head[256] = "";
    MUSTER_AUTOCLOSE int fd = open(program, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, head, sizeof head - 1) < 2 || strncmp(head, "#!", 2) != 0)
        return false;
    char *interpreter = head + 2 + strspn(head + 2, " \t");
    interpreter[strcspn(interpreter, " \t\n")] = '\0';
    return *interpreter && access(interpreter, F_OK) < 0;
}

static void put_argument(char *const *argv, char *variable) {
    char *value;
    long from_end = strtol(variable + strlen(KEEPER_LATE_ARGUMENT), &value, 10), count = 0;
    while (argv[count])
        count++;
    if (from_end > 0 && from_end < count && *value == '=')
        ((char **)argv)[count - from_end] = value + 1;
}

static void await_place(char *const *argv, char **env) {
    static char late[KEEPER_LATE_BYTES + 1];
    ssize_t length = recv(KEEPER_GATE, late, KEEPER_LATE_BYTES, 0);
    if (length <= 0)
        _exit(127);
    for (char *variable = late; variable < late + length; variable += strlen(variable) + 1)
        if (strncmp(variable, KEEPER_LATE_ARGUMENT, strlen(KEEPER_LATE_ARGUMENT)) == 0)
            put_argument(argv, variable);
        else if (*variable)
            put_variable(env, variable);
}

/* The user's folders are touched here and not in the agent, which a dead NFS server would hang. */
static _Noreturn void become_rank(const struct keeper_plan *plan, pid_t keeper) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != keeper)
        _exit(127);
    setpgid(0, 0);
    if (plan->has_line)
        dup2(KEEPER_EXTRA, KEEPER_LINE_FD);
    closefrom(KEEPER_LINE_FD + plan->has_line);
    fcntl(KEEPER_GATE, F_SETFD, FD_CLOEXEC);
    descriptor_limit_restore();
    for (int signo = 1; signo < NSIG; signo++)
        signal(signo, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    if (plan->dir && chdir(plan->dir) == 0)
        put_variable(plan->env, plan->dir_variable);
    else if (plan->dir && !plan->dir_is_optional)
        give_up(KEEPER_GATE, KEEPER_CANNOT_CHDIR);
    else if (plan->dir)
        say(KEEPER_GATE, KEEPER_ELSEWHERE, errno);
    const char *program = find_program(plan->candidates);
    if (!program)
        give_up(KEEPER_GATE, KEEPER_CANNOT_EXEC);
    /* Once it is held, a running generation may be stopped for it. */
    if (lacks_interpreter(program))
        give_up(KEEPER_GATE, KEEPER_NO_INTERPRETER);
    say(KEEPER_GATE, KEEPER_HELD, getpid());
    await_place(plan->argv, plan->env);
    execvpe(program, plan->argv, plan->env);
    give_up(KEEPER_GATE, KEEPER_CANNOT_EXEC);
}

struct watch {
    pid_t child;
    bool child_has_exited, is_killing;
    bool has_let_go;
    int64_t helpers_end_ms;
    int signal_for_the_rest; /* Once those that have had it are gone; or 0. */
    struct notified notified;
    struct pipelines pipelines;
};

static void begin_killing(struct watch *watch) {
    if (watch->is_killing)
        return;
    watch->is_killing = true;
    watch->helpers_end_ms = watch->has_let_go ? 0 : clock_now_ms() + HELPERS_MS;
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
    signalling_notify(watch->child, watch->child_has_exited, signo, &watch->notified);
    watch->signal_for_the_rest = watch->notified.has_trainer ? signo : 0;
    if (watch->notified.may_have_noticed)
        say(KEEPER_CONTROL, KEEPER_NOTICED, signo);
}

/* Exits when the last descendant has been reaped. */
static void reap(struct watch *watch) {
    int status;
    pid_t pid;
    while ((pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0) {
        if (pipelines_take(&watch->pipelines, pid, status, watch->child, watch->notified.count) ||
            pid != watch->child)
            continue;
        watch->child_has_exited = true;
        say(KEEPER_CONTROL, KEEPER_EXITED, pipelines_status(&watch->pipelines, status));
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

struct orphan_count {
    pid_t child;
    int orphans;
};

static bool count_orphan(pid_t pid, void *self) {
    struct orphan_count *count = self;
    count->orphans += pid != count->child;
    return true;
}

static void let_go(pid_t child) {
    struct orphan_count count = {child};
    kill_children(count_orphan, &count);
    if (count.orphans == 0)
        prctl(PR_SET_CHILD_SUBREAPER, 0);
    say(KEEPER_CONTROL, KEEPER_LET_GO, count.orphans);
}

static void signal_child(struct watch *watch, int signo) {
    pid_t child = watch->child;
    if (!watch->is_killing && signalling_is_for_wrapped(child, signo)) {
        say(KEEPER_CONTROL, KEEPER_WRAPPED, signo);
        give_notice(watch, signo);
        return;
    }
    struct task_status status = task_status_of(child);
    if (task_may_notice(&status, signo))
        say(KEEPER_CONTROL, KEEPER_NOTICED, signo);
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
    } else if (order.word == KEEPER_LET_GO) {
        watch->has_let_go = true;
        let_go(watch->child);
    } else {
        signal_child(watch, order.value);
    }
}

static _Noreturn void keep_watch(pid_t child, int exits_fd, const _Atomic int64_t *lease_end_ms) {
    static struct watch watch;
    watch.child = child;
    struct pollfd fds[] = {{exits_fd, POLLIN, 0}, {KEEPER_CONTROL, POLLIN, 0}};
    setpgid(child, child);
    for (int fd = KEEPER_STDOUT; fd <= KEEPER_GATE; fd++)
        close(fd);
    close(KEEPER_EXTRA);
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
        int64_t wait_ms = lease_end_ms ? *lease_end_ms - clock_now_ms() : INT_MAX;
        if (wait_ms <= 0) {
            begin_killing(&watch);
            watch.helpers_end_ms = 0;
        }
        if (watch.is_killing)
            sweep(&watch);
        int64_t look_ms =
            watch.child_has_exited ? wait_ms : pipelines_look(&watch.pipelines, child);
        wait_ms = look_ms < wait_ms ? look_ms : wait_ms;
        poll(fds, 2,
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
            give_up(given[KEEPER_CONTROL], KEEPER_CANNOT_FORK);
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
        give_up(KEEPER_CONTROL, KEEPER_CANNOT_FORK);
    helper_retitle(child == 0 ? "rank-held" : KEEPER_TITLE);
    if (child == 0)
        become_rank(plan, self);
    keep_watch(child, exits_fd, plan->lease_end_ms);
}

void keeper_take_over(char **arguments) {
    int numbers[1 + KEEPER_FD_COUNT];
    for (int i = 0; i < 1 + KEEPER_FD_COUNT; i++)
        if (!arguments[i] || (numbers[i] = (int)strtol(arguments[i], NULL, 10)) <= 1)
            return;
    arrange_descriptors(numbers + 1);
    helper_retitle(KEEPER_TITLE);
    int exits_fd = open_exits();
    void *lease = mmap(NULL, sizeof(int64_t), PROT_READ, MAP_SHARED, KEEPER_EXTRA, 0);
    /* Killed and not exited, so that the agent looks for what the rank has left. */
    if (exits_fd < 0 || lease == MAP_FAILED)
        raise(SIGKILL);
    keep_watch(numbers[0], exits_fd, lease);
}
