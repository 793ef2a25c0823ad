#include "worker/machine/activity.h"

#include <glib.h>
#include <stdlib.h>
#include <sys/syscall.h>

#include "worker/machine/task.h"

#define WRAPPERS_MAX 8

enum activity activity_of(pid_t pid, bool has_gpu) {
    char state = task_status_of(pid).state;
    if (g_ascii_toupper(state) == 'T')
        return ACTIVITY_STOPPED;
    if (state == 'R')
        return ACTIVITY_BUSY;
    if (task_is_under_gvisor())
        return has_gpu ? ACTIVITY_ASLEEP : ACTIVITY_WAITING;
    return task_system_call(pid) == SYS_futex ? ACTIVITY_WAITING : ACTIVITY_ASLEEP;
}

/* Not every kernel lists children. */
static pid_t a_child_of(pid_t parent) {
    pid_t child;
    if (task_children(parent, &child, 1))
        return child;
    g_autoptr(GDir) processes = g_dir_open("/proc", 0, NULL);
    for (const char *name; processes && (name = g_dir_read_name(processes));) {
        pid_t pid = (pid_t)strtol(name, NULL, 10);
        if (pid > 0 && task_status_of(pid).parent == parent)
            return pid;
    }
    return 0;
}

pid_t activity_skip_shells(pid_t pid) {
    for (int i = 0; i < WRAPPERS_MAX; i++) {
        pid_t child = task_is_shell(pid) ? a_child_of(pid) : 0;
        if (!child)
            break;
        pid = child;
    }
    return pid;
}
