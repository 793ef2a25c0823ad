#include "worker/machine/task.h"

#include <glib.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#define TASK_IS_EXITING 0x4
/* Pids that are reused during a walk could lead it in a circle. */
#define ANCESTORS_MAX 256

/* Of "pid (name) state ppid ...", counted after the name. */
enum { STATE_FIELD = 0, PARENT_FIELD = 1, FLAGS_FIELD = 6, CAUGHT_FIELD = 31 };

static bool read_task_file(pid_t pid, const char *name, char **ret, GError **error) {
    g_autofree char *path = g_strdup_printf("/proc/%d/task/%d/%s", pid, pid, name);
    return g_file_get_contents(path, ret, NULL, error);
}

struct task_status task_status_of(pid_t pid) {
    g_autoptr(GError) error = NULL;
    g_autofree char *stat = NULL;
    if (!read_task_file(pid, "stat", &stat, &error))
        return (struct task_status){.is_exiting = error->code == G_FILE_ERROR_NOENT};
    const char *name_end = strrchr(stat, ')');
    g_auto(GStrv) fields = g_strsplit(name_end ? name_end + 2 : "", " ", CAUGHT_FIELD + 2);
    if (g_strv_length(fields) <= CAUGHT_FIELD)
        return (struct task_status){0};
    return (struct task_status){
        .state = *fields[STATE_FIELD],
        .parent = (pid_t)strtol(fields[PARENT_FIELD], NULL, 10),
        /* gVisor shows no flags. */
        .is_exiting = *fields[STATE_FIELD] == 'Z' ||
                      g_ascii_strtoull(fields[FLAGS_FIELD], NULL, 10) & TASK_IS_EXITING,
        .caught_signals = g_ascii_strtoull(fields[CAUGHT_FIELD], NULL, 10),
    };
}

bool task_may_catch(const struct task_status *status, int signo) {
    /* This process catches several, so if it is shown none, then nor is any other. */
    return (status->caught_signals >> (signo - 1) & 1) || !task_status_of(getpid()).caught_signals;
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
    g_autofree char *path = g_strdup_printf("/proc/%d/exe", pid);
    g_autofree char *program = g_file_read_link(path, NULL);
    return program && g_str_has_suffix(program, "sh");
}

long task_system_call(pid_t pid) {
    g_autofree char *call = NULL;
    return read_task_file(pid, "syscall", &call, NULL) ? strtol(call, NULL, 10) : 0;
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
