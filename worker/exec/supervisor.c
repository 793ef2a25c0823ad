#include "worker/exec/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/duration.h"
#include "common/each.h"
#include "os/child.h"
#include "os/cleanup.h"
#include "os/log.h"
#include "os/process.h"
#include "worker/exec/keeper.h"
#include "worker/machine/task.h"

#define READ_BYTES 65536
/* A pipe holds at most 1 MiB, and a descendant that goes on writing must not keep us here. */
#define DRAIN_READS 17
/* For a store, a check, and the link to the coordinator. */
#define DESCRIPTORS_SPARED 32
/* A rank's socket, and its connection to the store. */
#define DESCRIPTORS_TO_COME 3

struct supervisor {
    struct event_base *base;
    struct event *child_exits;
    GPtrArray *processes;
    _Atomic int64_t *lease_end_ms;
    int null_fd, lock_fd, presence_fd;
    GHashTable *spared; /* Helpers, and children that the process had before any keeper. */
    unsigned paused_by; /* Of enum output_reader. */
    bool shares_stdin;
    bool has_helper_orphans;
};

struct subprocess {
    struct supervisor *supervisor;
    const struct subprocess_observer *observer;
    void *context;
    char *program, *dir, *path;
    pid_t keeper; /* 0 once it has been killed, and what it kept has fallen to the agent. */
    pid_t pid;
    bool has_failed, has_exited, may_have_noticed;
    GSList *untraced_pipes;
    struct event *channels[KEEPER_CONTROL + 1]; /* By keeper_fd; each owns its descriptor. */
};

static void close_channel(struct subprocess *process, enum keeper_fd which) {
    struct event *channel = g_steal_pointer(&process->channels[which]);
    if (!channel)
        return;
    int fd = event_get_fd(channel);
    event_free(channel);
    close(fd);
}

static void close_channels(struct subprocess *process) {
    for (enum keeper_fd which = KEEPER_STDOUT; which <= KEEPER_CONTROL; which++)
        close_channel(process, which);
}

static bool read_output(struct subprocess *process, enum keeper_fd which) {
    static char bytes[READ_BYTES];
    if (!process->channels[which])
        return false;
    ssize_t length = read(event_get_fd(process->channels[which]), bytes, sizeof bytes);
    if (length > 0)
        process->observer->on_output(process->context, which == KEEPER_STDERR, bytes, length);
    else if (length == 0)
        close_channel(process, which);
    return length > 0;
}

void subprocess_read_output(struct subprocess *process) {
    for (enum keeper_fd which = KEEPER_STDOUT; which <= KEEPER_STDERR; which++)
        for (int i = 0; i < DRAIN_READS && read_output(process, which); i++)
            continue;
}

bool subprocess_may_write(const struct subprocess *process) {
    return process->channels[KEEPER_STDOUT] || process->channels[KEEPER_STDERR];
}

static void report_spawn_error(struct subprocess *process, struct keeper_packet packet) {
    const char *program = process->program;
    g_autofree char *message = NULL;
    int cause = packet.value, exit_code = cause == ENOENT ? 127 : 126;
    if (packet.word == KEEPER_CANNOT_BECOME)
        message = g_strdup_printf("the agent cannot change to the job's account: %s; give it "
                                  "CAP_SETUID and CAP_SETGID, or run it as an ordinary user",
                                  g_strerror(cause));
    else if (packet.word == KEEPER_CANNOT_CHDIR)
        message = g_strdup_printf("cannot enter %s, which the job needs: %s; put that folder on "
                                  "this host, or start the job from one that it has (muster run "
                                  "and submit also take --chdir, and --working-dir to ship it)",
                                  process->dir, g_strerror(cause));
    else if (cause == ENOENT && (process->pid || packet.word == KEEPER_NO_INTERPRETER))
        message = g_strdup_printf("the interpreter that '%s' names in its first line is missing, "
                                  "or that line ends in a carriage return",
                                  program);
    else if (cause == ENOENT && !strchr(program, '/'))
        message = g_strdup_printf("'%s' was not found; give its full path, or put its folder on "
                                  "PATH and, on a pool, give --env PATH (searched: %s)",
                                  program, process->path);
    else if (cause == ENOENT)
        message = g_strdup_printf(
            "'%s' was not found; check the path, and the folder that the job starts in", program);
    else
        message = g_strdup_printf("cannot run '%s': %s", program, g_strerror(cause));
    if (packet.word == KEEPER_CANNOT_FORK || cause == ENOMEM || cause == EAGAIN ||
        cause == ETXTBSY || cause == ENFILE || cause == EIO || cause == ESTALE)
        exit_code = 0;
    process->has_failed = true;
    process->observer->on_spawn_error(process->context, message, exit_code);
}

/* Returns 1 with a packet, 0 if none has come, or -1 when the channel has just closed. */
static int receive(struct subprocess *process, enum keeper_fd which, struct keeper_packet *packet) {
    if (!process->channels[which])
        return 0;
    int fd = event_get_fd(process->channels[which]);
    ssize_t length = recv(fd, packet, sizeof *packet, MSG_DONTWAIT);
    /* A peer that closes with packets unread causes one reset, ahead of the packets it sent. */
    if (length < 0 && errno == ECONNRESET)
        length = recv(fd, packet, sizeof *packet, MSG_DONTWAIT);
    if (length == sizeof *packet)
        return 1;
    if (length < 0 && errno == EAGAIN)
        return 0;
    close_channel(process, which);
    return -1;
}

static void read_gate(struct subprocess *process) {
    struct keeper_packet packet;
    for (int r; (r = receive(process, KEEPER_GATE, &packet)) != 0;) {
        if (r < 0) {
            if (process->pid && !process->has_failed)
                process->observer->on_running(process->context);
        } else if (packet.word == KEEPER_HELD) {
            process->pid = packet.value;
            process->observer->on_held(process->context, process->pid);
        } else if (packet.word == KEEPER_ELSEWHERE) {
            process->observer->on_elsewhere(process->context, packet.value);
        } else if (packet.word == KEEPER_UNPINNED) {
            process->observer->on_unpinned(process->context, packet.value);
        } else if (packet.word == KEEPER_UNHOOKED) {
            process->observer->on_unhooked(process->context, packet.value);
        } else {
            report_spawn_error(process, packet);
        }
    }
}

static void report_exit(struct subprocess *process, int status) {
    if (process->has_exited)
        return;
    process->has_exited = true;
    read_gate(process);
    subprocess_read_output(process);
    process->observer->on_exit(process->context, WIFEXITED(status) ? WEXITSTATUS(status) : 0,
                               WIFSIGNALED(status) ? WTERMSIG(status) : 0);
}

static void note_takeover(struct subprocess *process, struct keeper_packet packet) {
    read_gate(process);
    if (packet.word == KEEPER_ADOPTED)
        process->pid = packet.value;
    process->observer->on_taken_over(process->context, packet.value, packet.word == KEEPER_ADOPTED);
}

static void read_control(struct subprocess *process) {
    struct keeper_packet packet;
    while (receive(process, KEEPER_CONTROL, &packet) > 0) {
        if (packet.word == KEEPER_EXITED)
            report_exit(process, packet.value);
        else if (packet.word == KEEPER_NOTICED)
            process->may_have_noticed = true;
        else if (packet.word == KEEPER_UNTRACED)
            process->untraced_pipes =
                g_slist_prepend(process->untraced_pipes, GINT_TO_POINTER(packet.value));
        else if (packet.word == KEEPER_WRAPPED)
            process->observer->on_wrapped(process->context, packet.value);
        else if (packet.word == KEEPER_ADOPTED || packet.word == KEEPER_PROXIED)
            note_takeover(process, packet);
        else
            report_spawn_error(process, packet);
    }
}

static void report_gone(struct subprocess *process) {
    g_ptr_array_remove(process->supervisor->processes, process);
    subprocess_read_output(process);
    close_channels(process);
    process->observer->on_gone(process->context);
}

static void on_channel(evutil_socket_t fd, short what, void *self) {
    struct subprocess *process = self;
    const struct event *running = event_base_get_running_event(process->supervisor->base);
    if (running == process->channels[KEEPER_CONTROL])
        read_control(process);
    else if (running == process->channels[KEEPER_GATE])
        read_gate(process);
    else
        read_output(process,
                    running == process->channels[KEEPER_STDERR] ? KEEPER_STDERR : KEEPER_STDOUT);
}

static struct subprocess *kept_by(const struct supervisor *supervisor, pid_t keeper) {
    FOR_EACH (struct subprocess, process, supervisor->processes)
        if (process->keeper == keeper)
            return process;
    return NULL;
}

static bool is_no_orphan(pid_t pid, void *self) {
    const struct supervisor *supervisor = self;
    return g_hash_table_contains(supervisor->spared, GINT_TO_POINTER(pid)) ||
           kept_by(supervisor, pid);
}

static void on_child_exits(evutil_socket_t signo, short what, void *self) {
    struct supervisor *supervisor = self;
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        g_hash_table_remove(supervisor->spared, GINT_TO_POINTER(pid));
        struct subprocess *process = kept_by(supervisor, pid);
        if (process)
            read_control(process);
        if (!process || process->keeper != pid)
            continue;
        /* If the keeper did not report an exit, it was killed, and that kills the rank. */
        report_exit(process, SIGKILL);
        process->keeper = 0;
        if (WIFEXITED(status))
            report_gone(process);
    }
    bool has_orphans = supervisor->has_helper_orphans || kept_by(supervisor, 0);
    if (!has_orphans || kill_children(is_no_orphan, supervisor) > 0)
        return;
    supervisor->has_helper_orphans = false;
    for (struct subprocess *process; (process = kept_by(supervisor, 0));)
        report_gone(process);
}

static int lock_ranks(const char *state_dir, struct muster_error *err) {
    g_autofree char *path = g_build_filename(state_dir, "ranks.lock", NULL);
    MUSTER_AUTOCLOSE int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
        return g_steal_fd(&fd);
    if (errno == EWOULDBLOCK) {
        log_line("waiting for the ranks of the previous agent to be gone");
        if (flock(fd, LOCK_EX) == 0)
            return g_steal_fd(&fd);
    }
    return muster_error_errno(err, errno, "cannot lock %s", path);
}

/* It spares each one, so kill_children only lists them. */
static bool note_child(pid_t pid, void *spared) {
    g_hash_table_add(spared, GINT_TO_POINTER(pid));
    return true;
}

struct supervisor *supervisor_new(struct event_base *base, const char *state_dir, int presence_fd,
                                  struct muster_error *err) {
    MUSTER_AUTOCLOSE int lock_fd = lock_ranks(state_dir, err);
    if (lock_fd < 0)
        return NULL;
    MUSTER_AUTOCLOSE int null_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    void *shared = null_fd < 0 ? MAP_FAILED
                               : mmap(NULL, sizeof(int64_t), PROT_READ | PROT_WRITE,
                                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) {
        muster_error_errno(err, errno, "cannot set up for ranks");
        return NULL;
    }
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    struct supervisor *supervisor = g_new(struct supervisor, 1);
    *supervisor = (struct supervisor){
        .base = base,
        .child_exits = evsignal_new(base, SIGCHLD, on_child_exits, supervisor),
        .processes = g_ptr_array_new(),
        .lease_end_ms = shared,
        .presence_fd = presence_fd >= 0 ? presence_fd : null_fd,
        .spared = g_hash_table_new(NULL, NULL),
    };
    kill_children(note_child, supervisor->spared);
    supervisor->null_fd = g_steal_fd(&null_fd);
    supervisor->lock_fd = g_steal_fd(&lock_fd);
    supervisor_set_lease(supervisor, NEVER);
    event_add(supervisor->child_exits, NULL);
    return supervisor;
}

void supervisor_free(struct supervisor *supervisor) {
    if (!supervisor)
        return;
    event_free(supervisor->child_exits);
    g_ptr_array_unref(supervisor->processes);
    g_hash_table_unref(supervisor->spared);
    munmap(supervisor->lease_end_ms, sizeof(int64_t));
    close(supervisor->null_fd);
    close(supervisor->lock_fd);
    g_free(supervisor);
}

void supervisor_share_stdin(struct supervisor *supervisor) {
    supervisor->shares_stdin = true;
}

void supervisor_add_helper(struct supervisor *supervisor, pid_t pid) {
    g_hash_table_add(supervisor->spared, GINT_TO_POINTER(pid));
}

void supervisor_remove_helper(struct supervisor *supervisor, pid_t pid, bool may_have_orphans) {
    g_hash_table_remove(supervisor->spared, GINT_TO_POINTER(pid));
    supervisor->has_helper_orphans |= may_have_orphans;
    if (may_have_orphans)
        event_active(supervisor->child_exits, EV_SIGNAL, 1);
}

void supervisor_set_lease(struct supervisor *supervisor, int64_t end_ms) {
    *supervisor->lease_end_ms = end_ms;
}

static void apply_pause(struct subprocess *process) {
    for (enum keeper_fd which = KEEPER_STDOUT; which <= KEEPER_STDERR; which++) {
        if (process->channels[which] && process->supervisor->paused_by)
            event_del(process->channels[which]);
        else if (process->channels[which])
            event_add(process->channels[which], NULL);
    }
}

void supervisor_pause_output(struct supervisor *supervisor, enum output_reader reader,
                             bool is_paused) {
    unsigned before = supervisor->paused_by;
    supervisor->paused_by = is_paused ? before | reader : before & ~reader;
    if (!before == !supervisor->paused_by)
        return;
    FOR_EACH (struct subprocess, process, supervisor->processes)
        apply_pause(process);
}

static char **list_candidates(const char *program, const char *path) {
    if (strchr(program, '/'))
        return g_strdupv((char *[]){(char *)program, NULL});
    char **candidates = g_strsplit(path, ":", -1);
    for (char **candidate = candidates; *candidate; candidate++) {
        g_autofree char *folder = *candidate;
        *candidate = g_strdup_printf("%s/%s", *folder ? folder : ".", program);
    }
    return candidates;
}

/* Keeps the agent's ends as the process's channels, and leaves the others in `far_ends`. */
static int open_channels(struct subprocess *process, int *far_ends) {
    for (enum keeper_fd which = KEEPER_STDOUT; which <= KEEPER_CONTROL; which++) {
        int ends[2];
        if (which <= KEEPER_STDERR ? pipe2(ends, O_CLOEXEC)
                                   : socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
            return -errno;
        far_ends[which] = ends[1];
        evutil_make_socket_nonblocking(ends[0]);
        process->channels[which] = event_new(process->supervisor->base, ends[0],
                                             EV_READ | EV_PERSIST, on_channel, process);
        event_add(process->channels[which], NULL);
    }
    apply_pause(process);
    return 0;
}

static int fork_keeper(struct subprocess *process, const struct keeper_plan *plan) {
    sigset_t before = signals_block_all();
    process->keeper = fork();
    if (process->keeper == 0)
        keeper_run(plan);
    int r = process->keeper < 0 ? -errno : 0;
    signals_restore(&before);
    return r;
}

static int start_keeper(struct subprocess *process, const struct subprocess_spec *spec) {
    const struct supervisor *supervisor = process->supervisor;
    g_auto(GStrv) candidates = list_candidates(process->program, process->path);
    g_autofree char *dir_variable = g_strconcat("PWD=", spec->dir, NULL);
    guint env_length = g_strv_length((char **)spec->env);
    g_autofree char **env = g_new0(char *, env_length + KEEPER_LATE_VARIABLES + 3);
    memcpy(env, spec->env, env_length * sizeof *env);
    struct keeper_plan plan = {
        .fds = {supervisor->shares_stdin ? STDIN_FILENO : supervisor->null_fd, -1, -1, -1, -1,
                supervisor->presence_fd, supervisor->lock_fd,
                spec->early.line_fd ?: supervisor->null_fd,
                spec->early.listener_fd ?: supervisor->null_fd},
        .argv = spec->argv,
        .candidates = candidates,
        .env = env,
        .dir = spec->dir,
        .dir_variable = dir_variable,
        .dir_is_optional = spec->dir_is_optional,
        .account = spec->account,
        .is_hooked = spec->is_hooked,
        .early_argv = spec->early.argv,
        .early_env = spec->early.env,
        .lease_end_ms = spec->is_leased ? supervisor->lease_end_ms : NULL,
    };
    int r = open_channels(process, plan.fds);
    if (r == 0)
        r = fork_keeper(process, &plan);
    for (enum keeper_fd which = KEEPER_STDOUT; which <= KEEPER_CONTROL; which++)
        muster_close(&plan.fds[which]);
    return r;
}

int supervisor_check_room(const struct supervisor *supervisor, struct muster_error *err) {
    unsigned promised = supervisor->processes->len * DESCRIPTORS_TO_COME;
    if (descriptors_check(DESCRIPTORS_SPARED + promised, err) < 0)
        return muster_error_prefix(err, -EMFILE, "the agent cannot start a process");
    return 0;
}

struct subprocess *subprocess_spawn(struct supervisor *supervisor,
                                    const struct subprocess_spec *spec,
                                    const struct subprocess_observer *observer, void *context,
                                    struct muster_error *err) {
    struct subprocess *process = g_new(struct subprocess, 1);
    *process = (struct subprocess){
        supervisor,
        observer,
        context,
        .program = g_strdup(spec->argv[0]),
        .dir = g_strdup(spec->dir),
        .path = g_strdup(g_environ_getenv((char **)spec->env, "PATH")
                             ?: "/usr/local/bin:/usr/bin:/bin"),
    };
    int r = start_keeper(process, spec);
    if (r < 0) {
        muster_error_errno(err, -r, "cannot start a process");
        subprocess_free(process);
        return NULL;
    }
    g_ptr_array_add(supervisor->processes, process);
    return process;
}

void subprocess_free(struct subprocess *process) {
    if (!process)
        return;
    g_ptr_array_remove(process->supervisor->processes, process);
    close_channels(process);
    g_free(process->program);
    g_free(process->dir);
    g_free(process->path);
    g_slist_free(process->untraced_pipes);
    g_free(process);
}

static void transmit(struct subprocess *process, enum keeper_fd which, const void *bytes,
                     size_t length) {
    if (process->channels[which])
        send(event_get_fd(process->channels[which]), bytes, length, MSG_NOSIGNAL);
}

static void order(struct subprocess *process, enum keeper_word word, int value) {
    struct keeper_packet packet = {word, value};
    transmit(process, KEEPER_CONTROL, &packet, sizeof packet);
}

void subprocess_release(struct subprocess *process, char *const *variables) {
    g_autoptr(GString) packed = g_string_new(NULL);
    g_assert(g_strv_length((char **)variables) <= KEEPER_LATE_VARIABLES);
    for (; *variables; variables++)
        g_string_append_len(packed, *variables, (gssize)strlen(*variables) + 1);
    transmit(process, KEEPER_GATE, packed->str, packed->len + 1);
    transmit(process, KEEPER_CONTROL, &(struct keeper_packet){KEEPER_BEGUN},
             sizeof(struct keeper_packet));
}

void subprocess_signal(struct subprocess *process, int signo) {
    order(process, KEEPER_SIGNAL_CHILD, signo);
}

void subprocess_kill(struct subprocess *process) {
    order(process, KEEPER_KILL_ALL, 0);
}

bool subprocess_is_exiting(const struct subprocess *process) {
    return process->pid && task_status_of(process->pid).is_exiting;
}

void subprocess_notice(struct subprocess *process, int signo) {
    order(process, KEEPER_NOTICE, signo);
}

bool subprocess_may_have_noticed(const struct subprocess *process) {
    return process->may_have_noticed;
}

bool subprocess_has_untraced_end(const struct subprocess *process, uint64_t pipe) {
    return g_slist_find(process->untraced_pipes, GINT_TO_POINTER((int)pipe));
}

pid_t subprocess_keeper(const struct subprocess *process) {
    return process->keeper;
}
