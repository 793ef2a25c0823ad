#include "worker/process_io.h"

#include <jansson.h>
#include <signal.h>
#include <sys/stat.h>

#include "common/each.h"
#include "common/signal_name.h"
#include "common/text.h"
#include "os/clock.h"
#include "os/files.h"
#include "worker/account/folder.h"
#include "worker/adapter.h"
#include "worker/cache/calls.h"
#include "worker/core/job/events.h"
#include "worker/core/job/membership.h"
#include "worker/core/job/pacing.h"
#include "worker/core/job/watchdog.h"
#include "worker/core/job/writes.h"
#include "worker/machine/activity.h"
#include "worker/machine/limits.h"
#include "worker/machine/task.h"
#include "worker/progress/page.h"
#include "worker/rank/binding.h"
#include "worker/rank/checkpoint_probe.h"
#include "worker/rank/devices.h"
#include "worker/rank/notice_file.h"
#include "worker/rank/outbox.h"
#include "worker/warm/warm_start.h"

/* How long a process may take from its traceback to its exit. */
#define DYING_MS (5 * SECOND_MS)
/* As much as a pipe holds of a rank's output. */
#define REPORT_WINDOW_BYTES (64 << 10)
#define REPORT_OVERHEAD_BYTES 64

static const struct adapter *adapter_of(const struct process_io *io) {
    return io->runner->services->adapter;
}

static void send_on(struct process_io *io, Wire__Output *output) {
    output->generation = io->generation;
    output->rank = io->rank;
    job_runner_send(io->runner, output);
}

void process_io_remark(struct process_io *io, const char *format, ...) {
    va_list args;
    va_start(args, format);
    g_autofree char *raw = g_strdup_vprintf(format, args);
    va_end(args);
    g_autofree char *text = text_one_line(raw);
    if (io->adapter_context && adapter_of(io)->on_remark)
        adapter_of(io)->on_remark(io->adapter_context, text);
    job_runner_send_remark(io->runner, io->generation, io->rank, text);
}

/* Those who follow reports see no lines, so a gap in the reports is marked among them too. */
static void mark_report_gap(struct process_io *io) {
    process_io_remark(io, "%zu report%s dropped while the coordinator was not accepting any",
                      io->dropped_reports, io->dropped_reports == 1 ? " was" : "s were");
    g_autofree char *json = g_strdup_printf("{\"dropped_reports\":%zu}", io->dropped_reports);
    Wire__Output output = WIRE__OUTPUT__INIT;
    output.kind = WIRE__OUTPUT__KIND__METRICS;
    output.lines = (ProtobufCBinaryData){strlen(json), (uint8_t *)json};
    send_on(io, &output);
}

static void mark_gap(struct process_io *io) {
    if (io->dropped_bytes > 0)
        process_io_remark(
            io, "%zu bytes of output were dropped while the coordinator was not accepting any",
            io->dropped_bytes);
    if (io->dropped_reports > 0)
        mark_report_gap(io);
    io->dropped_bytes = io->dropped_reports = 0;
}

/* A rank that reports little is never held up, and nor is what it says of its generation. */
static void count_report(struct process_io *io, const Wire__Output *output) {
    io->report_bytes += output->lines.len + REPORT_OVERHEAD_BYTES;
    if (io->report_bytes < REPORT_WINDOW_BYTES)
        return;
    io->report_bytes = 0;
    io->awaited_sequence = output->sequence;
}

/* A result is never dropped: only the last is kept until the process ends. */
void process_io_post(struct process_io *io, Wire__Output *output) {
    bool is_result = output->kind == WIRE__OUTPUT__KIND__RESULT;
    if (is_result)
        g_clear_pointer(&io->unsent_result, message_free);
    if (!outbox_is_full(io->runner->services->outbox)) {
        mark_gap(io);
        send_on(io, output);
        if (output->kind != WIRE__OUTPUT__KIND__LINES)
            count_report(io, output);
    } else if (is_result) {
        io->unsent_result = message_copy(&output->base);
    } else if (output->kind == WIRE__OUTPUT__KIND__LINES) {
        io->dropped_bytes += output->lines.len;
    } else {
        io->dropped_reports++;
    }
}

static void on_lines(void *self, bool is_stderr, const char *lines, size_t length) {
    struct process_io *io = self;
    if (io->stack_dump && is_stderr && io->stack_dump->len < TRANSCRIPT_MESSAGE_MAX_BYTES)
        g_string_append_len(io->stack_dump, lines, (gssize)length);
    if (io->runner->services->keeps_lines)
        return;
    Wire__Output output = WIRE__OUTPUT__INIT;
    output.is_stderr = is_stderr;
    output.lines = (ProtobufCBinaryData){length, (uint8_t *)lines};
    process_io_post(io, &output);
}

/* What PyTorch's @record left, or NULL. */
static char *recorded_error(const struct process_io *io) {
    struct muster_error err;
    g_autofree char *text = NULL;
    if (io->runner->account)
        text = account_read_file(io->runner->account, io->error_file);
    else
        text_read_file(io->error_file, &text, &err);
    if (!text)
        return NULL;
    json_auto_t *record = json_loads(text, 0, NULL);
    const char *found = NULL;
    if (json_unpack(record, "{s:{s:{s:s}}}", "message", "extraInfo", "py_callstack", &found) < 0 &&
        json_unpack(record, "{s:{s:s}}", "message", "message", &found) < 0 &&
        json_unpack(record, "{s:s}", "message", &found) < 0)
        return NULL;
    g_autofree char *masked = secrets_mask_text(io->transcript.secrets, found);
    return error_text_tidy(masked, strlen(masked), G_MAXUINT);
}

static void on_held(void *self, pid_t pid) {
    struct process_io *io = self;
    process_held(io->process, pid);
    services_wake(io->runner->services);
}

static void on_elsewhere(void *self, int cause) {
    job_runner_tell_folder(((struct process_io *)self)->runner, cause);
}

static void on_wrapped(void *self, int signo) {
    ((struct process_io *)self)->wrapped_signal = signo;
}

static void on_unhooked(void *self, enum pythonpath_use cause) {
    warm_start_unhooked(((struct process_io *)self)->runner->warm, cause);
}

static void on_unpinned(void *self, int cause) {
    process_io_remark(self, "this rank is not pinned, because the system refuses its CPUs: %s",
                      g_strerror(cause));
}

static void on_taken_over(void *self, pid_t pid, bool is_itself) {
    struct process_io *io = self;
    if (is_itself)
        process_taken_over(io->process, pid);
    else
        io->proxied = pid;
    services_wake(io->runner->services);
}

static void on_cold(void *self, const char *reason) {
    process_io_remark(self, "this rank starts cold, because %s", reason);
}

static void on_running(void *self) {
    struct process_io *io = self;
    process_running(io->process);
    services_wake(io->runner->services);
}

static void on_spawn_error(void *self, const char *message, int exit_code) {
    struct process_io *io = self;
    g_autofree char *masked = secrets_mask_text(io->transcript.secrets, message);
    local_job_spawn_failed(io->runner->job, io->process, masked, exit_code);
    if (io->runner->adapter_context && adapter_of(io)->on_spawn_error)
        adapter_of(io)->on_spawn_error(io->runner->adapter_context, io->runner->job);
    services_wake(io->runner->services);
}

static void on_output(void *self, bool is_stderr, const char *bytes, size_t length) {
    struct process_io *io = self;
    if (io->adapter_context && adapter_of(io)->on_output)
        adapter_of(io)->on_output(io->adapter_context, is_stderr, bytes, length);
    transcript_add(&io->transcript, clock_now_ms(), is_stderr, bytes, length);
}

static char *last_output(const struct process_io *io) {
    const GString *stack = io->stack_dump;
    if (!stack || stack->len == 0)
        return recorded_error(io) ?: transcript_last_output(&io->transcript);
    const char *end = strstr(stack->str, "\nExtension modules:");
    size_t length = end ? (size_t)(end - stack->str) : stack->len;
    return error_text_tidy(stack->str, MIN(length, TRANSCRIPT_MESSAGE_MAX_BYTES - 1), G_MAXUINT);
}

/* An end outside any local rank is no failure of a generation, so it is told here or nowhere. */
static void explain_unassigned_end(struct process_io *io, int exit_code, int signo) {
    const struct process *process = io->process;
    bool has_left = process->local_rank >= 0 && process_rank(process)->is_alive;
    if (!process->has_begun || process->is_killed || process->is_told || process->is_dismissed ||
        (process->local_rank >= 0 && !has_left))
        return;
    const char *when = has_left ? "during the reset" : "before it was given a rank";
    if (signo)
        process_io_remark(io, "this process was killed by %s %s, and is replaced",
                          signal_format(signo).text, when);
    else
        process_io_remark(io, "this process exited with code %d %s, and is replaced", exit_code,
                          when);
}

/* Negative if it has none. An older one it got over, even if it has been quiet since. */
static int traceback_age_ms(const struct process_io *io) {
    int64_t age_ms = clock_now_ms() - io->transcript.traceback_ms;
    return age_ms <= DYING_MS && transcript_ends_in_traceback(&io->transcript) ? (int)age_ms : -1;
}

static void read_handled_signals(struct process_io *io) {
    struct hook_ending ending = hook_page_read_ending(io->page);
    if (ending.signalled_ms)
        process_signal_handled(io->process, ending.signalled_ms, ending.was_asked_to_end);
}

/* The code that a shell has dropped at a pipe, where the keeper has not seen it; or 0. */
static int dropped_exit_code(struct process_io *io) {
    struct hook_ending ending = hook_page_read_ending(io->page);
    if (ending.piped_exit_code && clock_now_ms() - ending.piped_exited_ms <= DYING_MS)
        return ending.piped_exit_code;
    if (subprocess_has_untraced_end(io->child, ending.unended_pipe)) {
        process_io_remark(
            io, "the Python in this script's pipeline was killed, or called _exit from C, "
                "and the shell has dropped its status; that counts as exit code 1");
        return 1;
    }
    /* At the head of a pipeline, that is over before the keeper can look. */
    return transcript_ends_in_missing_python(&io->transcript, clock_now_ms()) ? 127 : 0;
}

static void on_exited(void *self, int exit_code, int signo) {
    struct process_io *io = self;
    struct job_runner *runner = io->runner;
    /* The program behind a wrapper may be in the middle of a line, or of a secret. */
    if (!subprocess_may_write(io->child))
        transcript_flush(&io->transcript, clock_now_ms());
    if (!exit_code && !signo)
        exit_code = dropped_exit_code(io);
    read_handled_signals(io);
    local_host_process_signalled(&runner->services->host, io->process, clock_now_ms(), signo);
    channel_read(io->channel);
    process_io_read_pages(io);
    pacing_rank_ended(io->process);
    explain_unassigned_end(io, exit_code, signo);
    g_autofree char *message = exit_code || signo ? last_output(io) : NULL;
    if (io->lacks_device_of_local_rank && message && strstr(message, "invalid device ordinal"))
        process_io_remark(io, "this rank sees only its own MIG instance, as device 0; choose the "
                              "device by MUSTER_DEVICE, or if the script uses LOCAL_RANK for "
                              "nothing else, start it with 'env LOCAL_RANK=0'");
    if (message && strstr(message, "coordinator_address should be defined"))
        process_io_remark(io, "a bare jax.distributed.initialize() needs muster's Python hooks; "
                              "without them, give it a free port at MASTER_ADDR, WORLD_SIZE and "
                              "RANK");
    /* A shell that wraps the program reports the kill as an exit code. */
    bool was_killed = !io->process->is_killed && (signo == SIGKILL || exit_code == 128 + SIGKILL);
    struct process_end end = {
        exit_code,
        signo,
        io->had_raised,
        .out_of_memory = was_killed && limits_oom_kills("/") > runner->oom_kills_before,
        .message = message,
        .missed_signals = !subprocess_may_have_noticed(io->child),
        .missed_notice_file = !message && !notice_file_may_be_watched(runner->notice_file),
        .was_wrapper = signo && signo == io->wrapped_signal,
        .exit_took_ms = exit_code ? MAX(traceback_age_ms(io), 0) : 0,
    };
    process_exited(io->process, clock_now_ms(), &end);
    if (io->process->has_answered_signal && !runner->job->is_stopping)
        process_io_remark(
            io,
            "this rank exited 0 %s a signal, so muster assumes that it saved and did not finish",
            io->process->was_asked_to_end ? "after" : "within --grace of");
    else if (end.was_wrapper && !runner->job->is_stopping)
        process_io_remark(io,
                          "%s ended this rank's shell script, so the program behind it has --grace "
                          "to save and is then started again; to go on instead, start it with exec",
                          signal_format(signo).text);
    services_wake(runner->services);
}

static void on_gone(void *self) {
    struct process_io *io = self;
    transcript_flush(&io->transcript, clock_now_ms());
    mark_gap(io);
    if (io->unsent_result)
        send_on(io, io->unsent_result);
    process_gone(io->process);
    services_wake(io->runner->services);
}

void process_io_spawn(struct job_runner *runner, struct process *process) {
    static const struct subprocess_observer observer = {on_held,
                                                        on_running,
                                                        on_spawn_error,
                                                        on_output,
                                                        on_exited,
                                                        on_gone,
                                                        .on_elsewhere = on_elsewhere,
                                                        .on_wrapped = on_wrapped,
                                                        .on_unhooked = on_unhooked,
                                                        .on_unpinned = on_unpinned,
                                                        .on_taken_over = on_taken_over};
    struct process_io *io = process->io = g_new0(struct process_io, 1);
    io->runner = runner;
    io->process = process;
    io->rank = -1;
    io->error_file =
        g_strdup_printf("%s/%serror-%u.json", runner->dir,
                        runner->account ? ACCOUNT_OWN_FOLDER "/" : "", runner->processes_made++);
    transcript_init(&io->transcript, on_lines, io);
    transcript_hide(&io->transcript, runner->env);
    transcript_follow_job(&io->transcript, runner->prepare->spec);
    const Wire__JobSpec *job = runner->prepare->spec;
    g_autofree char *dir = job_runner_resolve(runner, job->dir);
    struct subprocess_spec spec = {runner->argv,       runner->env,
                                   null_if_empty(dir), job->dir_is_optional,
                                   .is_leased = true,  .account = runner->account};
    warm_start_equip(runner->warm, process, &spec, on_cold, io);
    struct muster_error err;
    struct supervisor *supervisor = runner->services->supervisor;
    if (supervisor_check_room(supervisor, &err) == 0)
        io->child = subprocess_spawn(supervisor, &spec, &observer, io, &err);
    warm_start_spawned(runner->warm, process);
    if (!io->child) {
        on_spawn_error(io, err.message, 0);
        on_gone(io);
    }
}

struct rank_setting process_io_setting(const struct process_io *io) {
    const struct job_runner *runner = io->runner;
    return (struct rank_setting){runner->prepare->spec, runner->env,       runner->start,
                                 runner->store_port,    runner->interface, io->process->local_rank};
}

char **process_io_variables(const struct process_io *io) {
    const struct rank_setting setting = process_io_setting(io);
    if (setting.local_rank >= 0)
        return environment_for_rank(&setting);
    return environment_for_newcomer(&setting, io->process->home_rank, io->runner->job_slots,
                                    io->runner->job->wanted);
}

void process_io_begin(struct process_io *io) {
    const struct job_runner *runner = io->runner;
    const struct process *process = io->process;
    io->generation = MAX(runner->job->generation, 0);
    if (process->local_rank >= 0)
        io->rank = runner->start->first_rank + process->local_rank;
    g_auto(GStrv) variables = process_io_variables(io);
    /* It differs from the rank that it is assigned only where survivors have been renumbered. */
    g_autofree char *home_rank = g_strdup_printf("%d", process->home_rank);
    variables = g_environ_setenv(variables, "RANK", home_rank, TRUE);
    if (runner->adapter_context) {
        io->adapter_context =
            adapter_of(io)->open_process(runner->adapter_context, process, variables);
        return;
    }
    devices_add_variables(&variables, runner->prepare->spec, local_job_gpus(runner->job),
                          process->gpus, runner->job->is_in_place);
    process_io_release(io, variables);
}

void process_io_release(struct process_io *io, char **variables) {
    g_auto(GStrv) all = g_strdupv(variables);
    all = g_environ_setenv(all, "TORCHELASTIC_ERROR_FILE", io->error_file, TRUE);
    all = g_environ_setenv(all, "MUSTER_SOCKET", channel_name(io->channel), TRUE);
    struct muster_error err;
    if (binding_add_variable(&all, io->runner->services->gpus, io->runner->prepare,
                             io->process->gpus, io->process->slot, &err) < 0)
        process_io_remark(io, "this rank is not pinned, because %s", err.message);
    io->lacks_device_of_local_rank = devices_hide_local_rank(all);
    if (!io->runner->prepare->spec->no_python_hooks)
        io->page = hook_page_new();
    warm_start_add_hook(io->runner->warm, io->process, hook_page_descriptor(io->page), &all);
    subprocess_release(io->child, all);
}

void process_io_joined(struct process_io *io) {
    process_joined(io->process);
    if (io->process->membership == MEMBERSHIP_WAITING)
        g_clear_pointer(&io->kill_reason, g_free);
}

/* So that nothing that the stop causes is mistaken for a cause. */
void process_io_take_evidence(struct process_io *io) {
    subprocess_read_output(io->child);
    /* A rank's link could lead to what only root may see, or to a mount that hangs. */
    io->had_raised = traceback_age_ms(io) >= 0 || lstat(io->error_file, &(struct stat){0}) == 0;
    read_handled_signals(io);
    process_noticed(io->process, !subprocess_is_exiting(io->child));
}

void process_io_notice(struct process_io *io) {
    subprocess_notice(io->child, io->runner->job->notice_signal);
}

static pid_t keeper_to_look_at(const struct process *process) {
    return writes_may_come_from(process) ? subprocess_keeper(process->io->child) : 0;
}

static void on_looked(void *self, const struct checkpoint_writer *writers, size_t count) {
    struct job_runner *runner = self;
    int64_t now_ms = clock_now_ms();
    FOR_EACH (struct process, process, runner->job->processes)
        for (size_t i = 0; i < count; i++)
            if (writers[i].keeper == keeper_to_look_at(process))
                writes_found(process, now_ms, writers[i].survives_signal);
    writes_looked(runner->job, now_ms);
    services_wake(runner->services);
}

void process_io_look_for_writes(struct job_runner *runner) {
    const struct local_job *job = runner->job;
    if (!runner->probe)
        runner->probe = checkpoint_probe_new(
            runner->services->base, writes_long_open_ms(&job->settings), on_looked, runner);
    g_autofree pid_t *keepers = g_new(pid_t, job->processes->len + 1);
    size_t count = 0;
    FOR_EACH (struct process, process, job->processes)
        if (keeper_to_look_at(process))
            keepers[count++] = keeper_to_look_at(process);
    checkpoint_probe_look(runner->probe, keepers, count, job->notice_signal ?: SIGTERM);
}

/* An older libmuster notes no times. */
static int64_t beat_time(int64_t coarse_ms, int64_t now_ms) {
    int64_t coarse_now_ms = clock_read_ms(CLOCK_MONOTONIC_COARSE);
    return coarse_ms > 0 && coarse_ms < coarse_now_ms ? now_ms - (coarse_now_ms - coarse_ms)
                                                      : now_ms;
}

static struct pulse_reading read_pulse(const struct pulse *pulse, int64_t now_ms) {
    struct pulse_reading reading = {true, pulse->beats, pulse->step, pulse->paused_until_ms};
    reading.beat_ms = beat_time(pulse->beat_ms, now_ms);
    reading.first_beat_ms = beat_time(pulse->first_beat_ms, now_ms);
    reading.first_step = pulse->first_beat_ms ? pulse->first_step : reading.step;
    return reading;
}

void process_io_read_pages(struct process_io *io) {
    static struct step_mark marks[HOOK_PAGE_MARKS];
    struct process *process = io->process;
    const struct pulse *shared = channel_pulse(io->channel);
    int64_t now_ms = clock_now_ms();
    struct pulse_reading pulse = shared ? read_pulse(shared, now_ms) : (struct pulse_reading){0};
    struct hook_reading hooks = {0};
    if (io->page) {
        size_t count = hook_page_read(io->page, process->vitals.hooks.steps, &hooks, marks);
        pacing_hooks_read(process, &hooks, marks, count);
    }
    pacing_pulse_read(process, &pulse);
    watchdog_pulse_read(process, now_ms, pulse);
    if (io->page)
        watchdog_hooks_read(process, now_ms, hooks);
}

/* It may be aborted, so it is never a process outside the rank. */
pid_t process_io_trainer(const struct process_io *io) {
    pid_t peer = channel_peer(io->channel), rank = io->process->pid;
    if (io->proxied && task_is_or_descends_from(io->proxied, subprocess_keeper(io->child)))
        rank = io->proxied;
    if (task_is_or_descends_from(peer, rank))
        return peer;
    pid_t hooked = io->process->vitals.hooks.pid;
    return hooked && task_is_or_descends_from(hooked, rank) ? hooked : activity_skip_shells(rank);
}

/* Python's fault handler prints every thread's stack on SIGABRT, and needs no GIL for it. */
void process_io_dump_stack(struct process_io *io) {
    subprocess_read_output(io->child);
    io->stack_dump = g_string_new(NULL);
    pid_t trainer = io->process->pid ? process_io_trainer(io) : 0;
    if (trainer > 0)
        task_abort(trainer);
}

void process_io_kill(struct process_io *io) {
    if (io->process->is_overdue)
        process_io_remark(io,
                          "this process is killed and replaced, because it did not join the job "
                          "within --startup-timeout");
    else if (io->kill_reason && io->process->state == PROCESS_RUNNING &&
             !io->runner->job->is_released)
        process_io_remark(io, "this process is killed and replaced, because %s", io->kill_reason);
    subprocess_kill(io->child);
}

void process_io_free(struct process_io *io) {
    subprocess_free(io->child);
    calls_forget(io->runner->cache, io);
    channel_free(io->channel);
    hook_page_free(io->page);
    warm_start_forget(io->runner->warm, io->process);
    if (!io->keeps_error_file)
        file_remove(io->error_file);
    if (io->adapter_context)
        adapter_of(io)->close_process(io->adapter_context);
    g_free(io->error_file);
    g_free(io->kill_reason);
    g_clear_pointer(&io->unsent_result, message_free);
    if (io->stack_dump)
        g_string_free(io->stack_dump, TRUE);
    transcript_clear(&io->transcript);
    g_free(io);
}
