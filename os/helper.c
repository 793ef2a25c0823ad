#include "os/helper.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include "os/cleanup.h"

static char *arguments_begin, *arguments_end;

void helper_note_arguments(char **argv) {
    arguments_begin = arguments_end = argv[0];
    for (; *argv == arguments_end; argv++)
        arguments_end += strlen(*argv) + 1;
}

void helper_retitle(const char *title) {
    prctl(PR_SET_NAME, title);
    size_t room = arguments_end - arguments_begin;
    if (room > 0) {
        memset(arguments_begin, 0, room);
        memcpy(arguments_begin, title, strnlen(title, room - 1));
    }
}

static pid_t parent_of(int proc_fd, const char *pid_text) {
    char path[NAME_MAX + sizeof "/stat"], stat[256];
    stpcpy(stpcpy(path, pid_text), "/stat");
    MUSTER_AUTOCLOSE int fd = openat(proc_fd, path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, stat, sizeof stat - 1);
    if (length <= 0)
        return 0;
    stat[length] = '\0';
    const char *name_end = strrchr(stat, ')'); /* "pid (name) state ppid ..." */
    return name_end && strlen(name_end) > 4 ? (pid_t)strtol(name_end + 4, NULL, 10) : 0;
}

/* Only children: their pids cannot be reused before we reap them. Their orphans come to us. */
int kill_children(bool (*spares)(pid_t pid, void *context), void *context) {
    MUSTER_AUTOCLOSE int proc_fd = open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    _Alignas(struct dirent64) char entries[8192];
    pid_t self = getpid();
    int count = 0;
    for (ssize_t length; (length = getdents64(proc_fd, entries, sizeof entries)) > 0;) {
        for (ssize_t at = 0; at < length; at += ((struct dirent64 *)(entries + at))->d_reclen) {
            const char *name = ((struct dirent64 *)(entries + at))->d_name;
            pid_t pid = (pid_t)strtol(name, NULL, 10);
            if (pid > 0 && parent_of(proc_fd, name) == self && !(spares && spares(pid, context))) {
                kill(pid, SIGKILL);
                count++;
            }
        }
    }
    return count;
}
