#include "worker/stacks/reader.h"

#include <fcntl.h>
#include <glib.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/duration.h"
#include "os/cleanup.h"
#include "os/clock.h"
#include "worker/exec/family.h"
#include "worker/machine/task.h"

#define THREAD_PREFIX "muster:"
#define ASK_SIGNAL 62
#define FORCE_SIGNAL SIGWINCH

#define POLL_MS 10
#define SEARCH_MS 100
/* A thread that runs Python gives up the GIL within 5 ms. */
#define GIL_WAIT_MS 500
/* Python's thread ends for a fork, and another takes its place. */
#define THREAD_WAIT_MS SECOND_MS
#define ANSWER_WAIT_MS (5 * SECOND_MS)
#define DUMP_MAX_BYTES (256 << 10)

struct stack_reader {
    stack_reader_fn *on_read;
    void *context;
    struct event *timer;
    pid_t keeper;
    pid_t pid, thread; /* The thread is 0 if the process has none of ours. */
    int pipe;
    int64_t began_ms, asked_ms;
    bool has_forced;
    GString *dump;
};

/* -1 if the process has closed it. */
static int open_pipe(pid_t pid, unsigned long inode) {
    g_autofree char *folder = g_strdup_printf("/proc/%d/fd", pid);
    g_autofree char *wanted = g_strdup_printf("pipe:[%lu]", inode);
    g_autoptr(GDir) descriptors = g_dir_open(folder, 0, NULL);
    for (const char *name; descriptors && (name = g_dir_read_name(descriptors));) {
        g_autofree char *path = g_build_filename(folder, name, NULL);
        g_autofree char *target = g_file_read_link(path, NULL);
        if (g_strcmp0(target, wanted) != 0)
            continue;
        /* By now the number may stand for a file that the agent can read and the rank cannot. */
        MUSTER_AUTOCLOSE int place = open(path, O_PATH | O_CLOEXEC);
        g_autofree char *own = g_strdup_printf("/proc/self/fd/%d", place);
        g_autofree char *held = g_file_read_link(own, NULL);
        return g_strcmp0(held, wanted) == 0 ? open(own, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    }
    return -1;
}

static bool attach(struct stack_reader *reader, pid_t pid) {
    g_autofree char *folder = g_strdup_printf("/proc/%d/task", pid);
    g_autoptr(GDir) threads = g_dir_open(folder, 0, NULL);
    for (const char *name; threads && (name = g_dir_read_name(threads));) {
        pid_t thread = (pid_t)strtol(name, NULL, 10);
        struct task_status status = task_status_of(thread);
        if (!g_str_has_prefix(status.name, THREAD_PREFIX))
            continue;
        reader->pipe = open_pipe(pid, strtoul(status.name + strlen(THREAD_PREFIX), NULL, 16));
        if (reader->pipe < 0)
            continue;
        reader->pid = pid;
        reader->thread = thread;
        return true;
    }
    return false;
}

/* Python may be behind a wrapper that is no shell, as with `uv run`. */
static void attach_to_relative(struct stack_reader *reader, pid_t keeper) {
    g_autofree struct family *family = g_new0(struct family, 1);
    family_read(family, keeper);
    for (size_t i = 0; i < family->count; i++)
        if (attach(reader, family->members[i].pid))
            return;
}

static void read_pipe(struct stack_reader *reader) {
    char bytes[4096];
    for (ssize_t length; reader->dump->len < DUMP_MAX_BYTES &&
                         (length = read(reader->pipe, bytes, sizeof bytes)) > 0;)
        g_string_append_len(reader->dump, bytes, length);
}

static const char *find_problem(const struct stack_reader *reader) {
    struct task_status status = task_status_of(reader->pid);
    if (status.is_exiting)
        return "its process has ended";
    if (g_ascii_toupper(status.state) == 'T')
        return "its process is stopped";
    if (reader->thread)
        return clock_now_ms() - reader->began_ms < ANSWER_WAIT_MS ? NULL : "it does not answer";
    if (clock_now_ms() - reader->asked_ms < THREAD_WAIT_MS)
        return NULL;
    return task_is_python(reader->pid) ? "its Python runs without muster's hooks"
                                       : "it does not run Python";
}

static void ask(struct stack_reader *reader) {
    muster_close(&reader->pipe);
    reader->thread = 0;
    if (!attach(reader, reader->pid))
        attach_to_relative(reader, reader->keeper);
    if (!reader->thread || find_problem(reader))
        return;
    reader->asked_ms = clock_now_ms();
    reader->has_forced = false;
    fcntl(reader->pipe, F_SETPIPE_SZ, DUMP_MAX_BYTES);
    read_pipe(reader); /* What came too late for the last reader. */
    g_string_truncate(reader->dump, 0);
    tgkill(reader->pid, reader->thread, ASK_SIGNAL);
}

/* The thread does not sleep in the middle of a dump, so one that sleeps has written all or none. */
static void on_poll(evutil_socket_t fd, short what, void *self) {
    struct stack_reader *reader = self;
    bool had_begun = reader->dump->len > 0;
    bool is_asleep = reader->thread && task_status_of(reader->thread).state == 'S';
    bool is_gone = !reader->thread || tgkill(reader->pid, reader->thread, 0) < 0;
    if (reader->thread)
        read_pipe(reader);
    if ((had_begun && is_asleep) || (is_gone && reader->dump->len > 0)) {
        reader->on_read(reader->dump->str, NULL, reader->context);
        return;
    }
    const char *problem = find_problem(reader);
    if (problem) {
        reader->on_read(NULL, problem, reader->context);
        return;
    }
    if (is_gone)
        ask(reader);
    else if (is_asleep && reader->dump->len == 0 && !reader->has_forced &&
             clock_now_ms() - reader->asked_ms >= GIL_WAIT_MS)
        reader->has_forced = tgkill(reader->pid, reader->thread, FORCE_SIGNAL) == 0;
    timer_after(reader->timer, reader->thread ? POLL_MS : SEARCH_MS);
}

struct stack_reader *stack_reader_new(struct event_base *base, pid_t trainer, pid_t keeper,
                                      stack_reader_fn *on_read, void *context) {
    struct stack_reader *reader = g_new(struct stack_reader, 1);
    *reader = (struct stack_reader){on_read,
                                    context,
                                    evtimer_new(base, on_poll, reader),
                                    keeper,
                                    trainer,
                                    .pipe = -1,
                                    .began_ms = clock_now_ms(),
                                    .asked_ms = clock_now_ms(),
                                    .dump = g_string_new(NULL)};
    ask(reader);
    timer_after(reader->timer, POLL_MS);
    return reader;
}

void stack_reader_free(struct stack_reader *reader) {
    event_free(reader->timer);
    muster_close(&reader->pipe);
    g_string_free(reader->dump, TRUE);
    g_free(reader);
}
