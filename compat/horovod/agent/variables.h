/* What a Horovod worker finds in its environment. */
#pragma once

#include "compat/horovod/agent/worker.h"

/* Those of the whole job. Also installs hook.py in `dir`. */
void variables_add_job(char ***env, struct horovod_job *job, const char *dir);
/* Those that hold for the process's whole life. */
void variables_add_own(char ***variables, struct horovod_worker *worker);
/* Where its own GPUs would be listed if it began now. It must have some. */
int variables_device_index(const struct process *process);
/* For the adapter's hook of that name. */
void variables_amend_guess(void *job, int slot, char ***variables);
/* Those of its local rank, or provisional ones. */
void variables_add_ranks(char ***variables, const struct process *process);
/* "rank,size,local_rank,local_size,cross_rank,cross_size". */
char *variables_describe_ranks(const struct process *process);
