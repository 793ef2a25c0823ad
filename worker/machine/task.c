#include "worker/machine/task.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "os/cleanup.h"

#define TASK_IS_EXITING 0x4
/* Pids that are reused during a walk could lead it in a circle. */
#define ANCESTORS_MAX 256
/* The masks in "stat" hold no later one. */
#define LAST_SHOWN_SIGNAL 31

/* Of "pid (name) state ppid ...", counted after the state. */
enum {
    PARENT_FIELD = 0,
    GROUP_FIELD = 1,
    FLAGS_FIELD = 5,
    USER_TICKS_FIELD = 10,
    SYSTEM_TICKS_FIELD,
    START_FIELD = 18,
    RESIDENT_FIELD = 20,
    BLOCKED_FIELD = 28,
    IGNORED_FIELD,
    CAUGHT_FIELD,
    FIELD_COUNT,
};

struct task_path {
    char text[64];
};

static char *append_pid(char *out, const char *prefix, unsigned pid) {
    char digits[12] = "", *first = digits + sizeof digits - 1;
    do
        *--first = (char)('0' + pid % 10);
    while (pid /= 10);
    return stpcpy(stpcpy(out, prefix), first);
}

static struct task_path task_path(pid_t pid, const char *name) {
    struct task_path path;
    stpcpy(stpcpy(append_pid(append_pid(path.text, "/proc/", pid), "/task/", pid), "/"), name);
    return path;
}

/* Returns the length, or a negative errno. */
static ssize_t read_task_file(pid_t pid, const char *name, char *out, size_t room) {
    MUSTER_AUTOCLOSE int fd = open(task_path(pid, name).text, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, out, room - 1);
    out[MAX(length, 0)] = '\0';
    return length < 0 ? -errno : length;
}

static void read_task_link(pid_t pid, const char *name, char *out, size_t room) {
    ssize_t length = readlink(task_path(pid, name).text, out, room - 1);
    out[MAX(length, 0)] = '\0';
}

struct task_status task_status_of(pid_t pid) {
    char stat[1024];
    ssize_t length = read_task_file(pid, "stat", stat, sizeof stat);
    const char *name = strchr(stat, '(');
    char *at = strrchr(stat, ')');
    if (!name || !at || strlen(at) < strlen(") S"))
        return (struct task_status){.is_exiting = length == -ENOENT || length == -ESRCH};
    struct task_status status = {.state = at[2]};
    memcpy(status.name, name + 1, MIN((size_t)(at - name - 1), sizeof status.name - 1));
    at += strlen(") S");
    uint64_t fields[FIELD_COUNT];
    for (int i = 0; i < FIELD_COUNT; i++)
        fields[i] = strtoull(at, &at, 10);
    status.parent = (pid_t)fields[PARENT_FIELD];
    status.group = (pid_t)fields[GROUP_FIELD];
    /* gVisor shows no flags. */
    status.is_exiting = status.state == 'Z' || fields[FLAGS_FIELD] & TASK_IS_EXITING;
    status.start_ticks = fields[START_FIELD];
    status.cpu_ticks = fields[USER_TICKS_FIELD] + fields[SYSTEM_TICKS_FIELD];
    status.resident_pages = fields[RESIDENT_FIELD];
    status.blocked_signals = fields[BLOCKED_FIELD];
    status.ignored_signals = fields[IGNORED_FIELD];
    status.caught_signals = fields[CAUGHT_FIELD];
    return status;
}

bool task_may_survive(const struct task_status *status, int signo) {
    uint64_t handled = status->blocked_signals | status->ignored_signals | status->caught_signals;
    return signo > LAST_SHOWN_SIGNAL || handled >> (signo - 1) & 1 || task_is_under_gvisor();
}

bool task_may_notice(const struct task_status *status, int signo) {
    if (status->ignored_signals >> (signo - 1) & 1)
        return false;
    bool ends_nothing = signo == SIGCHLD || signo == SIGURG || signo == SIGWINCH ||
                        signo == SIGCONT || signo == SIGSTOP || signo == SIGTSTP;
    return !ends_nothing || task_may_survive(status, signo);
}

pid_t task_newest_pid(void) {
    char load[128] = "";
    MUSTER_AUTOCLOSE int fd = open("/proc/loadavg", O_RDONLY | O_CLOEXEC);
    const char *last = fd >= 0 && read(fd, load, sizeof load - 1) > 0 ? strrchr(load, ' ') : NULL;
    return last ? (pid_t)strtol(last, NULL, 10) : 0;
}

bool task_is_or_descends_from(pid_t pid, pid_t ancestor) {
    for (int depth = 0; pid > 0 && depth < ANCESTORS_MAX; depth++) {
        if (pid == ancestor)
            return true;
        pid = task_status_of(pid).parent;
    }
    return false;
}

bool task_is_shell(pid_t pid) {
    char program[PATH_MAX];
    read_task_link(pid, "exe", program, sizeof program);
    size_t length = strlen(program);
    return (length > 2 && strcmp(program + length - 2, "sh") == 0) || strstr(program, "/busybox");
}

bool task_is_python(pid_t pid) {
    char program[PATH_MAX];
    read_task_link(pid, "exe", program, sizeof program);
    return strstr(strrchr(program, '/') ?: "", "python");
}

size_t task_children(pid_t pid, pid_t *out, size_t room) {
    char list[1024], *at = list;
    size_t count = 0;
    read_task_file(pid, "children", list, sizeof list);
    while (count < room && (out[count] = (pid_t)strtol(at, &at, 10)) > 0 && *at == ' ')
        count++;
    return count;
}

bool task_command_has(pid_t pid, const char *text) {
    char command[1024];
    ssize_t length = read_task_file(pid, "cmdline", command, sizeof command);
    return length > 0 && memmem(command, length, text, strlen(text));
}

uint64_t task_standard_pipe(pid_t pid, int fd) {
    static const char *const names[] = {"fd/0", "fd/1", "fd/2"};
    static const char prefix[] = "pipe:[";
    char target[32];
    read_task_link(pid, names[fd], target, sizeof target);
    bool is_pipe = strncmp(target, prefix, strlen(prefix)) == 0;
    return is_pipe ? strtoull(target + strlen(prefix), NULL, 10) : 0;
}

long task_system_call(pid_t pid) {
    char call[32];
    read_task_file(pid, "syscall", call, sizeof call);
    return strtol(call, NULL, 10);
}

bool task_is_under_gvisor(void) {
    return access("/proc/self/syscall", F_OK) < 0;
}

void task_abort(pid_t pid) {
    prlimit(pid, RLIMIT_CORE, &(struct rlimit){0, 0}, NULL);
    /* To the main thread, which a process that is continued would otherwise let run on. */
    tgkill(pid, pid, SIGABRT);
    kill(pid, SIGCONT);
}
