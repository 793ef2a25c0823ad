#include "worker/exec/keeper_child.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "os/cleanup.h"
#include "os/process.h"
#include "worker/exec/pythonpath.h"
#include "worker/machine/limits.h"

void keeper_say(int fd, enum keeper_word word, int value) {
    struct keeper_packet packet = {word, value};
    send(fd, &packet, sizeof packet, MSG_NOSIGNAL);
}

_Noreturn void keeper_give_up(int fd, enum keeper_word word) {
    keeper_say(fd, word, errno);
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

static bool is_variable(const char *variable, const char *name) {
    return strncmp(variable, name, strlen(name)) == 0 && variable[strlen(name)] == '=';
}

/* The hook stays out where it would change what a wrapper does, or would not reach Python. */
static bool takes_hook(const struct keeper_plan *plan, const char *program) {
    bool has_path = false;
    for (char **variable = plan->env; *variable; variable++)
        has_path |= is_variable(*variable, "PYTHONPATH") && strchr(*variable, '=')[1];
    enum pythonpath_use use = pythonpath_use_in_command(program, plan->argv);
    if (use > (has_path ? PYTHONPATH_TESTED : PYTHONPATH_JOINED)) {
        keeper_say(KEEPER_GATE, KEEPER_UNHOOKED, (int)use);
        return false;
    }
    if (use == PYTHONPATH_JOINED)
        put_variable(plan->env, KEEPER_HOOK_VARIABLE "_JOINS=1");
    return true;
}

/* hwloc would allocate, which the child of a fork may not. */
static void pin(char **env, char *variable) {
    cpu_set_t sets[LIMITS_CPUS_MAX / CPU_SETSIZE] = {0};
    for (char *at = strchr(variable, '='); *at;) {
        long first = strtol(at + 1, &at, 10), last = *at == '-' ? strtol(at + 1, &at, 10) : first;
        for (long cpu = first; cpu <= last; cpu++)
            CPU_SET_S(cpu, sizeof sets, sets);
    }
    if (sched_setaffinity(0, sizeof sets, sets) == 0)
        put_variable(env, variable);
    else
        keeper_say(KEEPER_GATE, KEEPER_UNPINNED, errno);
}

static void await_place(char *const *argv, char **env, bool drops_hook) {
    static char late[KEEPER_LATE_BYTES + 1];
    ssize_t length = recv(KEEPER_GATE, late, KEEPER_LATE_BYTES, 0);
    if (length <= 0)
        _exit(127);
    for (char *variable = late; variable < late + length; variable += strlen(variable) + 1) {
        bool is_hook =
            is_variable(variable, "PYTHONPATH") || is_variable(variable, KEEPER_HOOK_VARIABLE);
        if (strncmp(variable, KEEPER_LATE_ARGUMENT, strlen(KEEPER_LATE_ARGUMENT)) == 0)
            put_argument(argv, variable);
        else if (is_variable(variable, KEEPER_CPUS_VARIABLE))
            pin(env, variable);
        else if (*variable && !(drops_hook && is_hook))
            put_variable(env, variable);
    }
}

/* The pipes are given too, or it could not open /dev/stdout. The agent's folder is not for it. */
static bool take_account(const struct account *account) {
    for (int fd = KEEPER_STDOUT; fd <= KEEPER_STDERR; fd++)
        if (fchown(fd, account->uid, account->gid) < 0)
            break;
    return chdir("/") == 0 && account_become(account) == 0;
}

bool keeper_child_set_up(const struct keeper_plan *plan, pid_t keeper) {
    /* First, since it clears the signal for the parent's death. */
    if (plan->account && !take_account(plan->account))
        return false;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != keeper)
        _exit(127);
    setpgid(0, 0);
    descriptor_limit_restore();
    signals_reset();
    return true;
}

static void go_elsewhere(const struct keeper_plan *plan) {
    if (plan->dir)
        keeper_say(KEEPER_GATE, KEEPER_ELSEWHERE, errno);
    if (plan->account && chdir(plan->account->home) < 0)
        return; /* It stays in the root folder, as after a login. */
}

/* The user's folders are touched here and not in the agent, which a dead NFS server would hang. */
_Noreturn void keeper_child_run(const struct keeper_plan *plan, pid_t keeper) {
    closefrom(KEEPER_GATE + 1);
    fcntl(KEEPER_GATE, F_SETFD, FD_CLOEXEC);
    if (!keeper_child_set_up(plan, keeper))
        keeper_give_up(KEEPER_GATE, KEEPER_CANNOT_BECOME);
    if (plan->dir && chdir(plan->dir) == 0)
        put_variable(plan->env, plan->dir_variable);
    else if (plan->dir && !plan->dir_is_optional)
        keeper_give_up(KEEPER_GATE, KEEPER_CANNOT_CHDIR);
    else
        go_elsewhere(plan);
    const char *program = find_program(plan->candidates);
    if (!program)
        keeper_give_up(KEEPER_GATE, KEEPER_CANNOT_EXEC);
    /* Once it is held, a running generation may be stopped for it. */
    if (lacks_interpreter(program))
        keeper_give_up(KEEPER_GATE, KEEPER_NO_INTERPRETER);
    bool drops_hook = plan->is_hooked && !takes_hook(plan, program);
    keeper_say(KEEPER_GATE, KEEPER_HELD, getpid());
    await_place(plan->argv, plan->env, drops_hook);
    execvpe(program, plan->argv, plan->env);
    keeper_give_up(KEEPER_GATE, KEEPER_CANNOT_EXEC);
}
