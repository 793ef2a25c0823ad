/* Joins a process of the core's to a real one, and gathers the evidence of how it ended. */
#pragma once

#include "worker/exec/supervisor.h"
#include "worker/job_runner.h"
#include "worker/progress/usage.h"
#include "worker/rank/channel.h"
#include "worker/rank/environment.h"
#include "worker/rank/transcript.h"

struct process_io {
    struct job_runner *runner;
    struct process *process;
    struct subprocess *child;
    struct channel *channel;
    struct hook_page *page; /* Once it has begun, unless the job has no hooks. */
    struct usage usage;
    pid_t proxied;         /* The interpreter that runs the script behind a wrapper, or 0. */
    void *adapter_context; /* Once it has begun, if the adapter has taken its job. */
    /* That its output is marked with. The rank is -1 before it has had one. */
    int generation, rank;
    uint64_t last_commit; /* That any of its programs has begun, or was refused. */
    char *error_file;
    bool keeps_error_file;
    struct transcript transcript;
    GString *stack_dump; /* What it has printed since it was found hung, or NULL. */
    size_t dropped_bytes, dropped_reports;
    size_t report_bytes;       /* Since the one whose sequence number is next. */
    uint64_t awaited_sequence; /* While output is held up, no more are read before it is taken. */
    Wire__Output *unsent_result;
    bool had_raised;
    bool lacks_device_of_local_rank;
    int wrapped_signal; /* The last that was passed on to a program behind its wrapper, or 0. */
    char *kill_reason;  /* In a reset sequence: what to say if it is killed now. */
};

void process_io_spawn(struct job_runner *runner, struct process *process);
/* The process is not freed. */
void process_io_free(struct process_io *io);

struct rank_setting process_io_setting(const struct process_io *io);
/* The variables of its local rank, or provisional ones if it has none. */
char **process_io_variables(const struct process_io *io);
/* Once it has its channel. Releases it, or leaves that to the adapter. */
void process_io_begin(struct process_io *io);
/* Lets it exec. */
void process_io_release(struct process_io *io, char **variables);
void process_io_joined(struct process_io *io);
void process_io_take_evidence(struct process_io *io);
void process_io_notice(struct process_io *io);
void process_io_dump_stack(struct process_io *io);
void process_io_kill(struct process_io *io);

/* Looks for the job's ranks that are writing a checkpoint, and tells the core in time. */
void process_io_look_for_writes(struct job_runner *runner);

/* Tells the core what its two pages hold. */
void process_io_read_pages(struct process_io *io);
/* The process that does the rank's work, which a wrapper may have started. */
pid_t process_io_trainer(const struct process_io *io);
/* Sends the coordinator something of the rank's, in order with its output. */
void process_io_post(struct process_io *io, Wire__Output *output);
/* A line of muster's own, among the rank's. */
void process_io_remark(struct process_io *io, const char *format, ...) MUSTER_PRINTF(2);
