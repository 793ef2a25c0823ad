#include "discovery/command.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "discovery/child.h"
#include "os/cleanup.h"
#include "os/clock.h"

#define OUTPUT_MAX_BYTES (4 << 20)
/* An exit is looked for this often, since a child of the command may hold the pipes open. */
#define EXIT_CHECK_MS 20
/* How long such a child may go on writing: `exec > >(sort)` prints only after the exit. */
#define LINGER_MS 500

struct capture {
    int stdout_fd, stderr_fd; /* -1 after the end of the stream. */
    GString *output, *stderr_tail;
};

static void stop_set_group(struct command_stop *stop, GPid group) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&stop->lock);
    stop->group = group;
    if (group && stop->is_requested)
        kill(-group, SIGKILL);
}

void command_stop_request(struct command_stop *stop) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&stop->lock);
    stop->is_requested = true;
    if (stop->group)
        kill(-stop->group, SIGKILL);
}

static bool has_exited(pid_t pid) {
    siginfo_t info = {0};
    return waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) < 0 || info.si_pid != 0;
}

static void read_chunk(int *fd, GString *text) {
    char chunk[65536];
    ssize_t count = TEMP_FAILURE_RETRY(read(*fd, chunk, sizeof chunk));
    if (count > 0)
        g_string_append_len(text, chunk, count);
    else
        muster_close(fd);
}

/* Returns whether the pipes were found empty. */
static bool capture_some(struct capture *capture) {
    struct pollfd pipes[] = {{capture->stdout_fd, POLLIN, 0}, {capture->stderr_fd, POLLIN, 0}};
    int ready = poll(pipes, G_N_ELEMENTS(pipes), EXIT_CHECK_MS);
    if (pipes[0].revents)
        read_chunk(&capture->stdout_fd, capture->output);
    if (pipes[1].revents)
        read_chunk(&capture->stderr_fd, capture->stderr_tail);
    if (capture->stderr_tail->len > CHILD_STDERR_TAIL_BYTES)
        g_string_erase(capture->stderr_tail, 0,
                       (gssize)capture->stderr_tail->len - CHILD_STDERR_TAIL_BYTES);
    return ready == 0;
}

static int capture_all(const struct command *command, pid_t pid, struct capture *capture,
                       struct muster_error *err) {
    int64_t deadline_ms = clock_now_ms() + command->timeout_ms, linger_until_ms = NEVER;
    for (;;) {
        if (linger_until_ms == NEVER && has_exited(pid))
            linger_until_ms = MIN(clock_now_ms() + LINGER_MS, deadline_ms);
        bool is_over = linger_until_ms != NEVER;
        if (is_over && capture->stdout_fd < 0 && capture->stderr_fd < 0)
            return 0;
        bool is_quiet = capture_some(capture);
        if (capture->output->len > OUTPUT_MAX_BYTES)
            return muster_error_set(err, -EFBIG, "%s printed more than the limit of %d MiB",
                                    command->name, OUTPUT_MAX_BYTES >> 20);
        if (is_quiet && clock_now_ms() >= linger_until_ms)
            return 0;
        if (clock_now_ms() >= deadline_ms + (is_over ? LINGER_MS : 0))
            return muster_error_set(err, -ETIMEDOUT, "%s did not finish in %s and was killed",
                                    command->name, duration_format(command->timeout_ms).text);
    }
}

static int open_pipe(int *ret_read_fd, struct muster_error *err) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return muster_error_errno(err, errno, "cannot make a pipe");
    *ret_read_fd = ends[0];
    return ends[1];
}

/* A file, unlike a pipe, takes it all whether or not the command reads. */
static int open_input(const char *input, struct muster_error *err) {
    MUSTER_AUTOCLOSE int fd = memfd_create("input", MFD_CLOEXEC);
    if (fd < 0 || pwrite(fd, input, strlen(input), 0) < 0)
        return muster_error_errno(err, errno, "cannot hold its input");
    return g_steal_fd(&fd);
}

static pid_t spawn_captured(const struct command *command, struct capture *capture,
                            struct muster_error *err) {
    MUSTER_AUTOCLOSE int stdin_fd = command->input ? open_input(command->input, err) : -1;
    if (command->input && stdin_fd < 0)
        return stdin_fd;
    MUSTER_AUTOCLOSE int stdout_fd = open_pipe(&capture->stdout_fd, err);
    if (stdout_fd < 0)
        return stdout_fd;
    MUSTER_AUTOCLOSE int stderr_fd = open_pipe(&capture->stderr_fd, err);
    if (stderr_fd < 0)
        return stderr_fd;
    return child_spawn(command->argv, command->environment, stdin_fd, stdout_fd, stderr_fd, err);
}

static int run_captured(const struct command *command, struct capture *capture,
                        struct muster_error *err) {
    pid_t pid = spawn_captured(command, capture, err);
    if (pid < 0)
        return muster_error_prefix(err, pid, "cannot run %s", command->name);
    stop_set_group(command->stop, pid);
    int r = capture_all(command, pid, capture, err);
    if (r < 0)
        kill(-pid, SIGKILL);
    stop_set_group(command->stop, 0);
    if (r == 0)
        return child_wait(pid, command->name, err);
    struct muster_error our_own_kill;
    child_wait(pid, command->name, &our_own_kill);
    return r;
}

int command_run(const struct command *command, char **ret_output, struct muster_error *err) {
    g_autoptr(GString) output = g_string_new(NULL);
    g_autoptr(GString) stderr_tail = g_string_new(NULL);
    struct capture capture = {-1, -1, output, stderr_tail};
    int r = run_captured(command, &capture, err);
    muster_close(&capture.stdout_fd);
    muster_close(&capture.stderr_fd);
    if (r < 0) {
        child_quote_stderr(stderr_tail->str, err);
        return r;
    }
    if (!g_utf8_validate_len(output->str, output->len, NULL))
        return muster_error_set(err, -EILSEQ, "the output of %s is not UTF-8 text", command->name);
    *ret_output = g_strdup(output->str);
    return 0;
}
