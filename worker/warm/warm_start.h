/* Learns what a job's ranks import on this host, and says when and how successors can be had. */
#pragma once

#include "worker/exec/supervisor.h"
#include "worker/job_runner.h"

struct warm_start;

struct warm_start *warm_start_new(struct job_runner *runner);
/* After the job's processes. */
void warm_start_free(struct warm_start *warm);

/* Once the core has taken the order. */
void warm_start_prepare(struct warm_start *warm, const Wire__Prepare *prepare);
void warm_start_begin_generation(struct warm_start *warm);
/* If this host has rank 0, so that the coordinator can pass it on. */
void warm_start_send_plan(struct warm_start *warm);

typedef void warm_start_cold_fn(void *context, const char *reason);
/* Adds to the spec of a process that is about to be spawned. That holds until warm_start_spawned.
 */
void warm_start_equip(struct warm_start *warm, struct process *process,
                      struct subprocess_spec *spec, warm_start_cold_fn *tell_cold, void *context);
void warm_start_spawned(struct warm_start *warm, const struct process *process);
/* To the variables with which it is about to be released. The page is for counting steps, or -1. */
void warm_start_add_hook(struct warm_start *warm, const struct process *process, int page_fd,
                         char ***variables);
void warm_start_forget(struct warm_start *warm, const struct process *process);
void warm_start_unhooked(struct warm_start *warm, enum pythonpath_use cause);
