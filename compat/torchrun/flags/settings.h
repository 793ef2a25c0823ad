/* All that the flags of `muster torchrun` ask for, checked. */
#pragma once

#include <signal.h>

#include "compat/torchrun/flags/log_plan.h"
#include "compat/torchrun/flags/rendezvous.h"
#include "proto/message.h"

struct settings {
    struct rendezvous rendezvous;
    struct log_plan logs;
    Wire__JobSpec *spec;
    char **argv;
    char **store_allow; /* Or NULL. */
    int nproc, gpus;
    bool has_virtual_rank;
    char **virtual_devices; /* By local rank; NULL without --virtual-local-rank or MIG. */
    bool has_hip_devices;
    GPtrArray *cpus; /* By local rank, a list or NULL; itself NULL without --numa-binding. */
    sigset_t stop_signals;
    int64_t exit_barrier_ms;
};

/* The result borrows from `args`. Clear it even after a failure. */
int settings_read(const struct torchrun_args *args, struct settings *ret, struct muster_error *err);
void settings_clear(struct settings *settings);
/* Adds the variables that tell a rank its device, its CPUs and its arguments. */
void settings_add_rank_variables(const struct settings *settings, int local_rank,
                                 char ***variables);
