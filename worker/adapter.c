#include "worker/adapter.h"

#include "common/text.h"
#include "os/clock.h"
#include "worker/core/job/events.h"
#include "worker/core/job/membership.h"
#include "worker/core/shutdown.h"
#include "worker/machine/gpus.h"
#include "worker/orders.h"
#include "worker/process_io.h"

const struct agent_options *adapter_options(const struct agent_services *agent) {
    return agent->options;
}

struct event_base *adapter_base(const struct agent_services *agent) {
    return agent->base;
}

const struct local_host *adapter_host(const struct agent_services *agent) {
    return &agent->host;
}

size_t adapter_gpu_count(const struct agent_services *agent) {
    return gpus_count(agent->gpus);
}

void adapter_wake(struct agent_services *agent) {
    services_wake(agent);
}

void adapter_obey(struct agent_services *agent, const Wire__Message *message) {
    orders_obey(agent, message);
}

void adapter_keep_plans(struct agent_services *agent) {
    agent->keeps_plans = true;
}

void adapter_keep_lines(struct agent_services *agent, bool keeps_lines) {
    agent->keeps_lines = keeps_lines;
}

void adapter_pause_output(struct agent_services *agent, bool is_paused) {
    supervisor_pause_output(agent->supervisor, READER_CONSOLE, is_paused);
}

void adapter_exit(struct agent_services *agent, int64_t within_ms) {
    shutdown_begin_quietly(&agent->host, clock_now_ms() + within_ms);
    services_wake(agent);
}

struct rank_setting adapter_setting(const struct process *process) {
    return process_io_setting(process->io);
}

char **adapter_variables(const struct process *process) {
    return process_io_variables(process->io);
}

int adapter_rank(const struct process *process) {
    return process->io->rank;
}

uid_t adapter_user(const struct process *process) {
    return account_uid(process->job->runner->account);
}

void adapter_set_error_file(const struct process *process, const char *path) {
    text_replace(&process->io->error_file, path);
    process->io->keeps_error_file = true;
}

void adapter_release(const struct process *process, char **variables) {
    process_io_release(process->io, variables);
}

void adapter_remark(const struct process *process, const char *format, ...) {
    va_list args;
    va_start(args, format);
    g_autofree char *text = g_strdup_vprintf(format, args);
    va_end(args);
    process_io_remark(process->io, "%s", text);
}

void adapter_kill(const struct process *process) {
    subprocess_kill(process->io->child);
}

void adapter_fail_spawn(const struct process *process, const char *message) {
    local_job_spawn_failed(process->job, process->io->process, message, 0);
}

void adapter_count_as_running(const struct process *process) {
    process_running(process->io->process);
}

void adapter_join(const struct process *process) {
    process_io_joined(process->io);
}

void adapter_leave(const struct process *process, const char *error) {
    process_left(process->io->process, error, true, NEVER);
}

void adapter_resume(const struct process *process) {
    process_resumed(process->io->process);
}

void adapter_exiting(const struct process *process) {
    process_exiting(process->io->process);
}

void adapter_replace(const struct process *process, const char *reason) {
    text_replace(&process->io->kill_reason, reason);
    process_stepped(process->io->process, 0);
}
