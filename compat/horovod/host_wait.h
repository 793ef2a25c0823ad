/* The wait for hosts, before the job is submitted. */
#pragma once

#include "compat/horovod/flags/args.h"
#include "launch/client.h"

/* Returns once there are slots for -np ranks, and every listed host has joined, failed to or had
 * its --start-timeout. Returns -EINTR if a caught signal comes first. */
int host_wait(struct client *client, const struct horovodrun_args *args, struct muster_error *err);
