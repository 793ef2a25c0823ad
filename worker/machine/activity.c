#include "worker/machine/activity.h"

#include <glib.h>
#include <stdlib.h>
#include <sys/syscall.h>

#define WRAPPERS_MAX 8

/* "" if it cannot be read. */
static char *read_task_file(pid_t pid, const char *name) {
    g_autofree char *path = g_strdup_printf("/proc/%d/task/%d/%s", pid, pid, name);
    char *text = NULL;
    return g_file_get_contents(path, &text, NULL, NULL) ? text : g_strdup("");
}

enum activity activity_of(pid_t pid) {
    g_autofree char *stat = read_task_file(pid, "stat");
    const char *name_end = strrchr(stat, ')'); /* "pid (name) state ppid ..." */
    if (!name_end || strlen(name_end) < 3)
        return ACTIVITY_ASLEEP;
    if (g_ascii_toupper(name_end[2]) == 'T')
        return ACTIVITY_STOPPED;
    if (name_end[2] == 'R')
        return ACTIVITY_BUSY;
    g_autofree char *call = read_task_file(pid, "syscall");
    return strtol(call, NULL, 10) == SYS_futex ? ACTIVITY_WAITING : ACTIVITY_ASLEEP;
}

static pid_t a_child_of(pid_t parent) {
    g_autoptr(GDir) processes = g_dir_open("/proc", 0, NULL);
    for (const char *name; processes && (name = g_dir_read_name(processes));) {
        pid_t pid = (pid_t)strtol(name, NULL, 10);
        g_autofree char *stat = pid > 0 ? read_task_file(pid, "stat") : NULL;
        const char *name_end = stat ? strrchr(stat, ')') : NULL;
        if (name_end && strlen(name_end) > 4 && strtol(name_end + 4, NULL, 10) == parent)
            return pid;
    }
    return 0;
}

pid_t activity_skip_shells(pid_t pid) {
    for (int i = 0; i < WRAPPERS_MAX; i++) {
        g_autofree char *exe_path = g_strdup_printf("/proc/%d/exe", pid);
        g_autofree char *exe = g_file_read_link(exe_path, NULL);
        pid_t child = exe && g_str_has_suffix(exe, "sh") ? a_child_of(pid) : 0;
        if (!child)
            break;
        pid = child;
    }
    return pid;
}
