#include "os/command.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "os/child.h"
#include "os/cleanup.h"
#include "os/clock.h"
#include "os/process.h"

#define OUTPUT_MAX_BYTES (4 << 20)
#define READ_BYTES 65536
/* A pipe holds at most 1 MiB, and a descendant that goes on writing must not keep us here. */
#define DRAIN_READS 17
/* How long a child of the command may hold the pipes: `exec > >(sort)` prints after the exit. */
#define LINGER_MS 500
/* One that is still printing by then is read until it pauses this long, or the time is up. */
#define QUIET_MS 20
/* While killing, look again this often for orphans that came without a SIGCHLD. */
#define SWEEP_MS 50
/* For a loop and a command, with some to spare for other threads. */
#define DESCRIPTORS_NEEDED 16

/* On CONTROL the monitor sends the command's status, and kills it when our side shuts down. */
enum channel { STDOUT, STDERR, CONTROL, CHANNEL_COUNT };

struct running_command {
    const struct command_observer *observer;
    void *context;
    char *name;
    int64_t timeout_ms, deadline_ms, linger_until_ms;
    bool kills_descendants;

    pid_t monitor;
    int fds[CHANNEL_COUNT], monitor_fd;
    struct event *readable[CHANNEL_COUNT], *timer;
    GString *kept[STDERR + 1];
    int status;
    bool has_exited, has_ended, is_monitor_gone;
};

/* The monitor. We have threads, so all that it calls is async-signal-safe. */

static _Noreturn void monitor_command(pid_t child, int exits_fd) {
    struct pollfd fds[] = {{exits_fd, POLLIN, 0}, {STDIN_FILENO, POLLIN, 0}};
    for (bool has_exited = false;;) {
        int status;
        pid_t pid;
        while ((pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0) {
            if (pid == child)
                send(STDIN_FILENO, &status, sizeof status, MSG_NOSIGNAL);
            has_exited |= pid == child;
        }
        if (pid < 0)
            _exit(EXIT_SUCCESS);
        bool is_killing = has_exited || fds[1].fd < 0;
        if (is_killing && !has_exited)
            kill(-child, SIGKILL);
        if (is_killing)
            kill_children(NULL, NULL);
        poll(fds, G_N_ELEMENTS(fds), is_killing ? SWEEP_MS : -1);
        for (struct signalfd_siginfo info; read(exits_fd, &info, sizeof info) > 0;)
            continue;
        if (fds[1].revents)
            fds[1].fd = -1;
    }
}

/* Returns in the process that is to exec the command. */
static void fork_monitor(void *self) {
    const struct running_command *command = self;
    setsid();
    prctl(PR_SET_CHILD_SUBREAPER, command->kills_descendants);
    signal(SIGCHLD, SIG_DFL);
    sigset_t exits;
    sigemptyset(&exits);
    sigaddset(&exits, SIGCHLD);
    int exits_fd = signalfd(-1, &exits, SFD_NONBLOCK | SFD_CLOEXEC);
    pid_t child = exits_fd < 0 ? -1 : _Fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        return;
    }
    if (child < 0) {
        int status = W_EXITCODE(126, 0); /* As from a shell that cannot run it. */
        send(command->monitor_fd, &status, sizeof status, MSG_NOSIGNAL);
        _exit(EXIT_FAILURE);
    }
    dup2(command->monitor_fd, STDIN_FILENO);
    dup2(exits_fd, STDOUT_FILENO);
    closefrom(STDERR_FILENO);
    helper_retitle("command-monitor");
    monitor_command(child, STDOUT_FILENO);
}

static void close_channel(struct running_command *command, enum channel which) {
    g_clear_pointer(&command->readable[which], event_free);
    muster_close(&command->fds[which]);
}

static void kill_command(const struct running_command *command) {
    shutdown(command->fds[CONTROL], SHUT_WR);
}

static bool read_output(struct running_command *command, enum channel which) {
    char bytes[READ_BYTES];
    ssize_t count = command->readable[which] ? read(command->fds[which], bytes, sizeof bytes) : -1;
    if (count == 0)
        close_channel(command, which);
    if (count <= 0)
        return false;
    GString *kept = command->kept[which];
    if (command->observer->on_output)
        command->observer->on_output(command->context, which == STDERR, bytes, count);
    else
        g_string_append_len(kept, bytes, count);
    if (which == STDERR && kept->len > CHILD_STDERR_TAIL_BYTES)
        g_string_erase(kept, 0, (gssize)kept->len - CHILD_STDERR_TAIL_BYTES);
    return true;
}

static void end(struct running_command *command, bool is_overdue) {
    kill_command(command);
    for (enum channel which = STDOUT; which <= STDERR; which++) {
        for (int i = 0; i < DRAIN_READS && read_output(command, which); i++)
            continue;
        close_channel(command, which);
    }
    evtimer_del(command->timer);
    command->has_ended = true;
    struct muster_error err = {""};
    struct command_result result = {.message = err.message, .output = command->kept[STDOUT]};
    if (result.output->len > OUTPUT_MAX_BYTES) {
        result.error = muster_error_set(&err, -EFBIG, "%s printed more than the limit of %d MiB",
                                        command->name, OUTPUT_MAX_BYTES >> 20);
    } else if (is_overdue) {
        result.error = muster_error_set(&err, -ETIMEDOUT, "%s did not finish in %s and was killed",
                                        command->name, duration_format(command->timeout_ms).text);
    } else {
        result.error = child_check_status(command->status, command->name, &err);
        result.exit_code = WIFEXITED(command->status) ? WEXITSTATUS(command->status) : 0;
        result.signo = WIFSIGNALED(command->status) ? WTERMSIG(command->status) : 0;
    }
    if (result.error < 0)
        child_quote_stderr(command->kept[STDERR]->str, &err);
    if (command->observer->on_end)
        command->observer->on_end(command->context, &result);
}

/* The command may be freed by the time that this returns. */
static void advance(struct running_command *command) {
    bool awaits_output =
        !command->kills_descendants && (command->readable[STDOUT] || command->readable[STDERR]);
    if (!command->has_ended &&
        ((command->has_exited && !awaits_output) || command->kept[STDOUT]->len > OUTPUT_MAX_BYTES))
        end(command, false);
    if (command->has_ended && command->is_monitor_gone)
        command->observer->on_gone(command->context);
}

static void on_output(evutil_socket_t fd, short what, void *self) {
    struct running_command *command = self;
    read_output(command, fd == command->fds[STDERR] ? STDERR : STDOUT);
    int64_t now_ms = clock_now_ms();
    if (command->has_exited && now_ms >= command->deadline_ms + LINGER_MS)
        end(command, true);
    else if (command->has_exited)
        timer_at(command->timer, MAX(command->linger_until_ms, now_ms + QUIET_MS));
    advance(command);
}

static void on_control(evutil_socket_t fd, short what, void *self) {
    struct running_command *command = self;
    int status;
    if (recv(fd, &status, sizeof status, 0) != sizeof status) {
        status = SIGKILL; /* A monitor that is killed takes the command with it. */
        event_del(command->readable[CONTROL]);
        TEMP_FAILURE_RETRY(waitpid(command->monitor, NULL, 0));
        command->is_monitor_gone = true;
    }
    if (!command->has_exited && !command->has_ended) {
        command->has_exited = true;
        command->status = status;
        command->linger_until_ms = MIN(clock_now_ms() + LINGER_MS, command->deadline_ms);
        timer_at(command->timer, command->linger_until_ms);
    }
    advance(command);
}

static void on_timer(evutil_socket_t fd, short what, void *self) {
    struct running_command *command = self;
    end(command, !command->has_exited);
    advance(command);
}

/* A file, unlike a pipe, takes it all whether or not the command reads. */
static int open_input(const char *input, struct muster_error *err) {
    MUSTER_AUTOCLOSE int fd = memfd_create("input", MFD_CLOEXEC);
    if (fd < 0 || pwrite(fd, input, strlen(input), 0) < 0)
        return muster_error_errno(err, errno, "cannot hold its input");
    return g_steal_fd(&fd);
}

/* Keeps our ends, and leaves the others in `far_ends`. */
static int open_channels(struct running_command *command, struct event_base *base, int *far_ends,
                         struct muster_error *err) {
    for (enum channel which = STDOUT; which < CHANNEL_COUNT; which++) {
        int ends[2];
        if (which == CONTROL ? socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)
                             : pipe2(ends, O_CLOEXEC))
            return muster_error_errno(err, errno, "cannot make a pipe");
        command->fds[which] = ends[0];
        far_ends[which] = ends[1];
        evutil_make_socket_nonblocking(ends[0]);
        command->readable[which] = event_new(base, ends[0], EV_READ | EV_PERSIST,
                                             which == CONTROL ? on_control : on_output, command);
        event_add(command->readable[which], NULL);
    }
    return 0;
}

static pid_t spawn(struct running_command *command, struct event_base *base,
                   const struct command_spec *spec, struct muster_error *err) {
    MUSTER_AUTOCLOSE int stdin_fd = spec->input ? open_input(spec->input, err) : -1;
    if (spec->input && stdin_fd < 0)
        return stdin_fd;
    int far_ends[CHANNEL_COUNT] = {-1, -1, -1};
    int r = open_channels(command, base, far_ends, err);
    command->monitor_fd = far_ends[CONTROL];
    struct child_spec child = {spec->argv,       spec->environment, stdin_fd, far_ends[STDOUT],
                               far_ends[STDERR], fork_monitor,      command};
    pid_t pid = r < 0 ? r : child_spawn(&child, err);
    for (enum channel which = STDOUT; which < CHANNEL_COUNT; which++)
        muster_close(&far_ends[which]);
    return pid;
}

struct running_command *command_start(struct event_base *base, const struct command_spec *spec,
                                      const struct command_observer *observer, void *context,
                                      struct muster_error *err) {
    struct running_command *command = g_new(struct running_command, 1);
    *command = (struct running_command){
        observer,
        context,
        .name = g_strdup(spec->name),
        .timeout_ms = spec->timeout_ms,
        .deadline_ms = clock_now_ms() + spec->timeout_ms,
        .kills_descendants = spec->kills_descendants,
        .fds = {-1, -1, -1},
        .timer = evtimer_new(base, on_timer, command),
        .kept = {g_string_new(NULL), g_string_new(NULL)},
    };
    command->monitor = spawn(command, base, spec, err);
    if (command->monitor < 0) {
        command_free(command);
        return NULL;
    }
    timer_at(command->timer, command->deadline_ms);
    return command;
}

pid_t command_pid(const struct running_command *command) {
    return command->monitor;
}

void command_free(struct running_command *command) {
    if (!command)
        return;
    kill_command(command);
    for (enum channel which = STDOUT; which < CHANNEL_COUNT; which++)
        close_channel(command, which);
    event_free(command->timer);
    g_string_free(command->kept[STDOUT], TRUE);
    g_string_free(command->kept[STDERR], TRUE);
    g_free(command->name);
    g_free(command);
}

/* The blocking form. */

struct outcome {
    struct event_base *base;
    const char *name;
    int error;
    char **ret_output;
    struct muster_error *err;
};

static void note_result(void *self, const struct command_result *result) {
    struct outcome *outcome = self;
    if (result->error < 0)
        outcome->error = muster_error_set(outcome->err, result->error, "%s", result->message);
    else if (!g_utf8_validate_len(result->output->str, result->output->len, NULL))
        outcome->error = muster_error_set(outcome->err, -EILSEQ,
                                          "the output of %s is not UTF-8 text", outcome->name);
    else
        *outcome->ret_output = g_strdup(result->output->str);
}

static void leave_loop(void *self) {
    event_base_loopbreak(((struct outcome *)self)->base);
}

static void stop_watch_over(struct command_stop *stop, struct running_command *command) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&stop->lock);
    stop->running = command;
    if (command && stop->is_requested)
        kill_command(command);
}

void command_stop_request(struct command_stop *stop) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&stop->lock);
    stop->is_requested = true;
    if (stop->running)
        kill_command(stop->running);
}

/* libevent exits the process if it gets no descriptors for a new loop. */
static struct event_base *new_loop(struct muster_error *err) {
    return descriptors_check(DESCRIPTORS_NEEDED, err) < 0 ? NULL : event_base_new();
}

int command_run(const struct command_spec *spec, struct command_stop *stop, char **ret_output,
                struct muster_error *err) {
    static const struct command_observer observer = {NULL, note_result, leave_loop};
    struct outcome outcome = {new_loop(err), spec->name, 0, ret_output, err};
    struct running_command *command =
        outcome.base ? command_start(outcome.base, spec, &observer, &outcome, err) : NULL;
    if (command) {
        stop_watch_over(stop, command);
        event_base_dispatch(outcome.base);
        stop_watch_over(stop, NULL);
        command_free(command);
    } else {
        outcome.error = muster_error_prefix(err, -ENOEXEC, "cannot run %s", spec->name);
    }
    g_clear_pointer(&outcome.base, event_base_free);
    return outcome.error;
}
