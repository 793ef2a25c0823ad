/* How an agent is adapted to another launcher's ways. The agent calls the adapter's hooks. The
 * adapter may read the core's host, jobs and processes, and acts through the functions below. */
#pragma once

#include <event2/event.h>

#include "proto/message.h"
#include "worker/agent.h"
#include "worker/core/local_host.h"
#include "worker/rank/environment.h"

struct agent_services;

/* Each hook is optional. An `open` returns the context for the hooks that follow it. */
struct adapter {
    /* Without it, the context is `agent`. */
    void *(*open)(struct agent_services *agent);
    void (*close)(void *context);
    void (*on_hello)(void *context, Wire__Hello *hello);
    /* From the coordinator. True if the agent is to do nothing more about it. */
    bool (*on_message)(void *context, const Wire__Message *message);
    void (*on_lease_end)(void *context);

    /* It may add to the job's environment, and put files in `dir`. NULL leaves the job alone. */
    void *(*open_job)(void *context, const struct local_job *job, const Wire__JobSpec *spec,
                      const char *dir, char ***env);
    void (*close_job)(void *job_context);
    /* The core has nothing more to do. Returns whether this has given it something. */
    bool (*review_job)(void *job_context);
    void (*on_spawn_error)(void *job_context, const struct local_job *job);
    /* Turns the variables that a plain job's next rank is likely to have into this job's. */
    void (*amend_guess)(void *job_context, int slot, char ***variables);

    /* The process is held before its exec, until adapter_release. `variables` say nothing of GPUs
     * yet. An adapter that takes jobs needs this hook and the next. */
    void *(*open_process)(void *job_context, const struct process *process, char **variables);
    void (*close_process)(void *process_context);
    /* Exactly as it was written. */
    void (*on_output)(void *process_context, bool is_stderr, const char *bytes, size_t length);
    /* A line of muster's own about the process. */
    void (*on_remark)(void *process_context, const char *text);

    bool needs_interface; /* Its jobs cannot find their address by the host's name. */
};

/* The agent. */

const struct agent_options *adapter_options(const struct agent_services *agent);
struct event_base *adapter_base(const struct agent_services *agent);
const struct local_host *adapter_host(const struct agent_services *agent);
size_t adapter_gpu_count(const struct agent_services *agent);
/* Has the jobs reviewed soon. Outside a review, call it after telling of a process. */
void adapter_wake(struct agent_services *agent);
/* As if the coordinator had sent this order about a job. */
void adapter_obey(struct agent_services *agent, const Wire__Message *message);
/* Whether the lines that ranks print stay on this host. */
void adapter_keep_lines(struct agent_services *agent, bool keeps_lines);
/* From now on its import plans, which have arguments and variables, stay on this host. */
void adapter_keep_plans(struct agent_services *agent);
/* While it is paused, ranks that write are held up. */
void adapter_pause_output(struct agent_services *agent, bool is_paused);
/* The agent exits unannounced, as soon as its ranks are gone. */
void adapter_exit(struct agent_services *agent, int64_t within_ms);

/* A process. */

struct rank_setting adapter_setting(const struct process *process);
/* Those of its local rank, or provisional ones if it has none. */
char **adapter_variables(const struct process *process);
/* That its output is marked with, or -1. */
int adapter_rank(const struct process *process);
/* The account that it runs as, or 0 for the agent's. */
uid_t adapter_user(const struct process *process);
/* Before its release. The file then outlives it. */
void adapter_set_error_file(const struct process *process, const char *path);
void adapter_release(const struct process *process, char **variables);
void adapter_remark(const struct process *process, const char *format, ...) MUSTER_PRINTF(2);
void adapter_kill(const struct process *process);
void adapter_fail_spawn(const struct process *process, const char *message);
/* It is held back until it has a local rank, but has to join to get one. */
void adapter_count_as_running(const struct process *process);

/* What libmuster would say for it. */

void adapter_join(const struct process *process);
/* `error` is NULL if it was asked to. Otherwise it has lost a peer. */
void adapter_leave(const struct process *process, const char *error);
void adapter_resume(const struct process *process);
void adapter_exiting(const struct process *process);
/* `reason` completes "this process is killed and replaced, because". */
void adapter_replace(const struct process *process, const char *reason);
