#include "worker/exec/pipeline.h"

#include <glib.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/clock.h"
#include "worker/exec/signalling.h"

/* Looks grow rarer with the command's age, so that a program which fails at once is seen too. */
#define LOOK_MIN_MS 4
#define LOOK_MAX_MS SECOND_MS
#define LOOKS_PER_AGE 4
/* A script that runs on for longer after a failed pipeline has chosen to. */
#define LAST_COMMAND_MS (2 * SECOND_MS)
#define CHILDREN_MAX 64
#define SHELLS_MAX 16
#define SYSTEM_CALL_STOP (SIGTRAP | 0x80)

static long trace(int request, pid_t shell, uintptr_t address, uintptr_t data) {
    return syscall(SYS_ptrace, request, shell, address, data);
}

static bool is_traced(const struct pipelines *pipelines, pid_t shell) {
    for (size_t i = 0; i < pipelines->count; i++)
        if (pipelines->stages[i].shell == shell)
            return true;
    return false;
}

static bool has_pipe(const uint64_t *pipes, size_t count, uint64_t pipe) {
    for (size_t i = 0; pipe && i < count; i++)
        if (pipes[i] == pipe)
            return true;
    return false;
}

static bool is_running(const struct untraced_pipeline *pipeline) {
    return pipeline->last_stage && getpgid(pipeline->last_stage) >= 0;
}

static void add_untraced(struct untraced_pipeline *pipeline, struct pipeline_stage stage) {
    if (!is_running(pipeline))
        pipeline->count = 0;
    if (stage.pipe && pipeline->count < PIPELINE_STAGES_MAX &&
        !has_pipe(pipeline->pipes, pipeline->count, stage.pipe))
        pipeline->pipes[pipeline->count++] = stage.pipe;
    pipeline->last_stage = stage.pid;
    pipeline->seen_ms = clock_now_ms();
}

static void add_stage(struct pipelines *pipelines, struct pipeline_stage stage) {
    size_t i = 0;
    while (i < pipelines->count && pipelines->stages[i].pid != stage.pid)
        i++;
    if (i == PIPELINE_STAGES_MAX)
        return;
    if (i < pipelines->count) {
        stage.status_address = pipelines->stages[i].status_address;
        stage.pipe = stage.pipe ?: pipelines->stages[i].pipe;
    } else if (!is_traced(pipelines, stage.shell)) {
        if (trace(PTRACE_SEIZE, stage.shell, 0, PTRACE_O_TRACESYSGOOD) < 0) {
            add_untraced(&pipelines->untraced, stage);
            return;
        }
        trace(PTRACE_INTERRUPT, stage.shell, 0, 0);
        pipelines->failure = 0;
    }
    pipelines->stages[i] = stage;
    pipelines->count += i == pipelines->count;
}

/* As a script starts what it puts in the background. */
static bool ignores_interrupts(const struct task_status *status) {
    return status->ignored_signals >> (SIGINT - 1) & 1;
}

/* Only Python, or what is logged with tee: `ls old-* | xargs rm` may fail and mean nothing. */
static void find_pipeline(struct pipelines *pipelines, pid_t shell, const pid_t *children,
                          size_t count) {
    uint64_t inputs[CHILDREN_MAX], outputs[CHILDREN_MAX];
    bool has_tee = false, counts[CHILDREN_MAX], any_counts = false;
    for (size_t i = 0; i < count; i++) {
        inputs[i] = task_standard_pipe(children[i], STDIN_FILENO);
        outputs[i] = task_standard_pipe(children[i], STDOUT_FILENO);
    }
    for (size_t i = 0; i < count; i++)
        has_tee |= has_pipe(outputs, count, inputs[i]) &&
                   strcmp(task_status_of(children[i]).name, "tee") == 0;
    for (size_t i = 0; i < count; i++) {
        counts[i] = has_pipe(inputs, count, outputs[i]) &&
                    (has_tee || task_is_python(children[i])) &&
                    !strstr(task_status_of(children[i]).name, "grep");
        any_counts |= counts[i];
    }
    for (size_t i = 0; any_counts && i < count; i++)
        if (counts[i] || has_pipe(outputs, count, inputs[i]))
            add_stage(pipelines,
                      (struct pipeline_stage){children[i], shell, counts[i] ? outputs[i] : 0,
                                              .is_shell = task_is_shell(children[i])});
}

/* Returns the latest command that it has seen in the foreground, or 0. */
static pid_t look(struct pipelines *pipelines, pid_t rank) {
    pid_t shells[SHELLS_MAX] = {rank}, children[CHILDREN_MAX], command = 0;
    size_t shell_count = task_is_shell(rank);
    for (size_t i = 0; i < shell_count; i++) {
        size_t count = task_children(shells[i], children, CHILDREN_MAX), kept = 0;
        for (size_t j = 0; j < count; j++) {
            bool is_shell = task_is_shell(children[j]);
            struct task_status status = task_status_of(children[j]);
            if (ignores_interrupts(&status))
                continue;
            children[kept++] = children[j];
            command = is_shell || status.is_exiting ? command : children[j];
            if (is_shell && shell_count < SHELLS_MAX)
                shells[shell_count++] = children[j];
        }
        if (kept > 1)
            find_pipeline(pipelines, shells[i], children, kept);
    }
    return command;
}

static void await_command(struct pipelines *pipelines, pid_t command) {
    if (pipelines->command_fd)
        close(pipelines->command_fd);
    long fd = command ? syscall(SYS_pidfd_open, command, 0) : 0;
    pipelines->command_fd = (int)MAX(fd, 0);
}

void pipelines_begin(struct pipelines *pipelines) {
    await_command(pipelines, 0);
    pipelines->began_ms = clock_now_ms();
    pipelines->next_look_ms = pipelines->began_ms + LOOK_MIN_MS;
}

int64_t pipelines_look(struct pipelines *pipelines, pid_t rank) {
    int64_t now_ms = clock_now_ms();
    if (!pipelines->began_ms)
        return LOOK_MAX_MS;
    if (now_ms >= pipelines->next_look_ms) {
        pid_t command = look(pipelines, rank);
        /* Data loaders keep the pipe of a killed Python open for some seconds. */
        if (is_running(&pipelines->untraced))
            pipelines->untraced.seen_ms = now_ms;
        int64_t pause_ms = (now_ms - pipelines->began_ms) / LOOKS_PER_AGE;
        await_command(pipelines, pause_ms > LOOK_MIN_MS ? command : 0);
        pipelines->next_look_ms = now_ms + CLAMP(pause_ms, LOOK_MIN_MS, LOOK_MAX_MS);
    }
    return pipelines->next_look_ms - now_ms;
}

/* SIGPIPE only says that the reader had had enough. */
static bool is_failure(int status) {
    return WIFSIGNALED(status) ? WTERMSIG(status) != SIGPIPE
                               : WEXITSTATUS(status) && WEXITSTATUS(status) != 128 + SIGPIPE;
}

static void take_end(struct pipelines *pipelines, const struct pipeline_stage *stage, pid_t rank,
                     bool may_be_saving) {
    long word = 0;
    int status;
    trace(PTRACE_PEEKDATA, stage->shell, stage->status_address, (uintptr_t)&word);
    memcpy(&status, &word, sizeof status);
    /* A retry may follow, and be over soon. */
    pipelines_begin(pipelines);
    pipelines->ended_ms = pipelines->began_ms;
    if (!stage->pipe || !is_failure(status))
        return;
    pipelines->failure = pipelines->failure ?: status;
    if (!may_be_saving && !(stage->is_shell && WIFSIGNALED(status)))
        signalling_kill_writers(rank, stage->pipe);
}

/* Drops the stages that the shell has reaped, or all if it is gone or its calls cannot be read. */
static void take_system_call(struct pipelines *pipelines, pid_t shell, pid_t rank,
                             bool may_be_saving) {
    struct __ptrace_syscall_info call = {0};
    trace(PTRACE_GET_SYSCALL_INFO, shell, sizeof call, (uintptr_t)&call);
    for (size_t i = pipelines->count; i-- > 0;) {
        struct pipeline_stage *stage = &pipelines->stages[i];
        if (stage->shell != shell)
            continue;
        if (call.op == PTRACE_SYSCALL_INFO_ENTRY)
            stage->status_address = call.entry.nr == SYS_wait4 ? call.entry.args[1] : 0;
        if (call.op == PTRACE_SYSCALL_INFO_EXIT && stage->status_address &&
            call.exit.rval == stage->pid)
            take_end(pipelines, stage, rank, may_be_saving);
        if (call.op == PTRACE_SYSCALL_INFO_NONE || getpgid(stage->pid) < 0)
            *stage = pipelines->stages[--pipelines->count];
    }
}

bool pipelines_take(struct pipelines *pipelines, pid_t pid, int status, pid_t rank,
                    bool may_be_saving) {
    int signo = WIFSTOPPED(status) ? WSTOPSIG(status) : 0;
    bool is_event = status >> 16 == PTRACE_EVENT_STOP;
    if (is_traced(pipelines, pid) && (!signo || signo == SYSTEM_CALL_STOP))
        take_system_call(pipelines, pid, rank, may_be_saving);
    if (!signo)
        return false;
    if (is_event && signo != SIGTRAP)
        trace(PTRACE_LISTEN, pid, 0, 0);
    else
        trace(is_traced(pipelines, pid) ? PTRACE_SYSCALL : PTRACE_DETACH, pid, 0,
              is_event || signo == SYSTEM_CALL_STOP ? 0 : signo);
    return true;
}

bool pipelines_have_missed_end(const struct pipelines *pipelines) {
    return !is_running(&pipelines->untraced) &&
           clock_now_ms() - pipelines->untraced.seen_ms <= LOOK_MAX_MS + LAST_COMMAND_MS;
}

int pipelines_status(const struct pipelines *pipelines, int status) {
    int failure = pipelines->failure;
    if (!failure || clock_now_ms() - pipelines->ended_ms > LAST_COMMAND_MS)
        return status;
    /* Under pipefail a signal becomes an exit code, which is weaker evidence. */
    bool stands_for_signal =
        WIFSIGNALED(failure) && status == W_EXITCODE(128 + WTERMSIG(failure), 0);
    return status == 0 || stands_for_signal ? failure : status;
}
