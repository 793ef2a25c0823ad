/* torchrun's command line as it was typed, with PET_* variables and defaults filled in. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "launch/command.h"

/* Text is NULL for a flag that has no default and was not given. */
struct torchrun_args {
    const char *nnodes, *nproc, *role;
    const char *backend, *endpoint, *id, *conf, *local_addr;
    const char *node_rank, *master_addr, *master_port;
    const char *max_restarts, *monitor_interval, *signals, *shutdown_timeout, *exit_barrier;
    const char *start_method, *numa_binding;
    const char *log_dir, *redirects, *tee, *prefix, *shown_ranks, *stdout_filters, *stderr_filters;
    const char *logs_specs, *event_handler, *completion;
    bool standalone, module, no_python, run_path, virtual_local_rank;
    const char *token_file, *name, *preload, *python_hooks, *backoff, *checkpoint_memory;
    const char *stragglers;
    int64_t hang_timeout_ms;
    int fatal_exit_code;
    bool trusts_network;
    char **store_allow;
    const char *script;
    char *const *arguments;
};

/* Exits after --help, and on wrong usage. */
void torchrun_args_parse(const struct command *command, char **argv, struct torchrun_args *ret);

/* Replaces $name and ${name} by the values of `variables`, which are NAME=value, and $$ by $.
 * Any other $ stays. */
char *template_substitute(const char *text, char **variables);
