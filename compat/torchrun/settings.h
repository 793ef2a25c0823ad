/* All that the flags of `muster torchrun` ask for, checked. */
#pragma once

#include "compat/torchrun/logs.h"
#include "compat/torchrun/rendezvous.h"
#include "worker/dedicated_job.h"

struct settings {
    struct rendezvous rendezvous;
    struct log_plan logs;
    Wire__JobSpec *spec;
    char **argv;
    int nproc, gpus;
    char **virtual_devices; /* By local rank; NULL without --virtual-local-rank or MIG. */
    bool has_hip_devices;
    sigset_t stop_signals;
    int64_t exit_barrier_ms;
};

/* The result borrows from `words`. Clear it even after a failure. */
int settings_read(const struct words *words, struct settings *ret, struct muster_error *err);
void settings_clear(struct settings *settings);
/* Adds the variables that tell a rank its device and its arguments. */
void settings_place_rank(const struct settings *settings, int local_rank, char ***variables);
