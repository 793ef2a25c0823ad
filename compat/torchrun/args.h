/* torchrun's command line as it was typed, with PET_* variables and defaults filled in. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "common/error.h"

/* NULL for a flag that has no default and was not given. A switch is "1" or NULL. */
struct words {
    const char *nnodes, *nproc, *role;
    const char *backend, *endpoint, *id, *conf, *standalone, *local_addr;
    const char *node_rank, *master_addr, *master_port;
    const char *max_restarts, *monitor_interval, *signals, *shutdown_timeout, *exit_barrier;
    const char *module, *no_python, *run_path, *start_method, *virtual_local_rank, *numa_binding;
    const char *log_dir, *redirects, *tee, *prefix, *shown_ranks, *stdout_filters, *stderr_filters;
    const char *logs_specs, *event_handler, *completion, *help;
    const char *token_file, *name, *preload, *hang_timeout, *fatal_exit_code;
    const char *script;
    char *const *arguments;
};

/* The result borrows from `argv`, which begins at the first flag. */
int words_read(char *const *argv, struct words *ret, struct muster_error *err);
void words_print_flags(void);

/* Replaces $name and ${name} by the values of `variables`, which are NAME=value, and $$ by $.
 * Any other $ stays. */
char *words_substitute(const char *text, char **variables);
