#include "discovery/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <sys/stat.h>

#include "os/background.h"
#include "os/child.h"
#include "os/cleanup.h"

struct launch {
    char **argv;
    char *token;
    int stderr_fd;
    launch_end_fn *on_end;
    void *context;
    struct background *waiter;
    int result;
    struct muster_error err;
};

/* A nameless file. With a pipe, the agent's first log line after our exit would be its last. */
static int open_stderr_file(struct muster_error *err) {
    g_autofree char *path = g_build_filename(g_get_tmp_dir(), "muster-launch-XXXXXX", NULL);
    int fd = g_mkstemp_full(path, O_RDWR | O_APPEND | O_CLOEXEC, 0600);
    if (fd < 0)
        return muster_error_errno(err, errno, "cannot make a file in %s (TMPDIR)", g_get_tmp_dir());
    unlink(path);
    return fd;
}

/* The pipe is filled and closed beforehand, so it does not matter if or when the command reads. */
static int open_token_pipe(const char *token, struct muster_error *err) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return muster_error_errno(err, errno, "cannot make a pipe");
    MUSTER_AUTOCLOSE int read_fd = ends[0];
    MUSTER_AUTOCLOSE int write_fd = ends[1];
    g_autofree char *line = g_strconcat(token, "\n", NULL);
    if (fcntl(write_fd, F_SETFL, O_NONBLOCK) < 0 ||
        write(write_fd, line, strlen(line)) != (ssize_t)strlen(line))
        return muster_error_set(err, -EMSGSIZE, "the token does not fit in a pipe");
    return g_steal_fd(&read_fd);
}

static pid_t spawn_with_token(struct launch *launch) {
    MUSTER_AUTOCLOSE int stdin_fd = open_token_pipe(launch->token, &launch->err);
    if (stdin_fd < 0)
        return stdin_fd;
    /* Stdout is dropped: a remote terminal would echo the token there. */
    struct child_spec spec = {launch->argv, NULL, stdin_fd, -1, launch->stderr_fd};
    return child_spawn(&spec, &launch->err);
}

void launch_quote_stderr(const struct launch *launch, struct muster_error *err) {
    struct stat info;
    char tail[CHILD_STDERR_TAIL_BYTES + 1] = "";
    if (fstat(launch->stderr_fd, &info) < 0 ||
        pread(launch->stderr_fd, tail, CHILD_STDERR_TAIL_BYTES,
              MAX(0, info.st_size - CHILD_STDERR_TAIL_BYTES)) < 0)
        return;
    /* A remote shell that was given no command answers "TOKEN: command not found". */
    g_autoptr(GString) text = g_string_new(tail);
    if (*launch->token)
        g_string_replace(text, launch->token, "[token]", 0);
    child_quote_stderr(text->str, err);
}

static void launch_work(void *self) {
    struct launch *launch = self;
    pid_t pid = spawn_with_token(launch);
    launch->result = pid < 0 ? pid : child_wait(pid, launch->argv[0], &launch->err);
    if (launch->result < 0)
        launch_quote_stderr(launch, &launch->err);
}

static void launch_done(void *self) {
    struct launch *launch = self;
    launch->on_end(launch->result < 0 ? launch->err.message : NULL, launch->context);
}

static void launch_release(void *self) {
    struct launch *launch = self;
    g_strfreev(launch->argv);
    g_free(launch->token);
    muster_close(&launch->stderr_fd);
    g_free(launch);
}

struct launch *launch_start(struct event_base *base, char **argv, const char *token,
                            launch_end_fn *on_end, void *context, struct muster_error *err) {
    static const struct background_task task = {launch_work, launch_done, launch_release};
    int stderr_fd = open_stderr_file(err);
    if (stderr_fd < 0)
        return NULL;
    struct launch *launch = g_new(struct launch, 1);
    *launch = (struct launch){
        .argv = g_strdupv(argv),
        .token = g_strdup(token),
        .stderr_fd = stderr_fd,
        .on_end = on_end,
        .context = context,
    };
    struct background *waiter = background_start(base, &task, launch, err);
    if (!waiter)
        return NULL;
    launch->waiter = waiter;
    return launch;
}

void launch_abandon(struct launch *launch) {
    if (launch)
        background_abandon(launch->waiter);
}
