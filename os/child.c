#include "os/child.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/secrets/secrets.h"
#include "common/signal_name.h"
#include "common/text.h"
#include "os/cleanup.h"
#include "os/process.h"

/* Between fork and exec. */
static void leave_our_settings(void *self) {
    const struct child_spec *spec = self;
    if (spec->after_fork)
        spec->after_fork(spec->context);
    setsid();
    descriptor_limit_restore();
    signals_reset();
}

pid_t child_spawn(const struct child_spec *spec, struct muster_error *err) {
    GSpawnFlags flags = G_SPAWN_SEARCH_PATH | G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_CLOEXEC_PIPES |
                        (spec->stdout_fd < 0 ? G_SPAWN_STDOUT_TO_DEV_NULL : 0) |
                        (spec->stderr_fd < 0 ? G_SPAWN_STDERR_TO_DEV_NULL : 0);
    /* One of our handlers, run in the child, would signal our event loop. */
    sigset_t previous = signals_block_all();
    GPid pid = 0;
    g_autoptr(GError) error = NULL;
    g_spawn_async_with_fds(NULL, spec->argv, spec->environment, flags, leave_our_settings,
                           (void *)spec, &pid, spec->stdin_fd, spec->stdout_fd, spec->stderr_fd,
                           &error);
    signals_restore(&previous);
    return error ? muster_error_set(err, -ENOEXEC, "%s", error->message) : pid;
}

int child_check_status(int status, const char *name, struct muster_error *err) {
    if (WIFSIGNALED(status))
        return muster_error_set(err, -EIO, "%s was killed by %s", name,
                                signal_format(WTERMSIG(status)).text);
    if (WEXITSTATUS(status) != 0)
        return muster_error_set(err, -EIO, "%s exited with status %d", name, WEXITSTATUS(status));
    return 0;
}

int child_wait(pid_t pid, const char *name, struct muster_error *err) {
    int status = 0;
    if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return muster_error_errno(err, errno, "cannot learn how %s ended", name);
    return child_check_status(status, name, err);
}

void child_quote_stderr(const char *stderr_text, struct muster_error *err) {
    g_auto(GStrv) env = g_get_environ();
    g_autoptr(Secrets) secrets = secrets_new(env, g_strv_length(env));
    g_autofree char *masked = secrets_mask_text(secrets, stderr_text);
    g_autofree char *last = text_last_line(masked);
    if (!*last)
        return;
    g_autofree char *line = text_one_line(last);
    struct muster_error event = *err;
    muster_error_format(err, "%s: %s", event.message, line);
}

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
