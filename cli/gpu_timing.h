/* Runs time_gpus.py as a job on the hosts that are idle, for `muster doctor --time-gpus`. */
#pragma once

#include "launch/client.h"

/* `status` is that of 'muster status'. The result lists what each rank found, with its `host`.
 * It is empty if no host is idle. */
int gpu_timing_run(const struct command *command, struct client *client, const json_t *status,
                   const char *python, json_t **ret, struct muster_error *err);
