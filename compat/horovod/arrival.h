/* The wait for hosts, before the job is submitted. */
#pragma once

#include "compat/horovod/invocation.h"
#include "launch/client.h"

/* Returns once there are slots for -np ranks, and every listed host has joined, failed to or had
 * its --start-timeout. Returns -EINTR if a heeded signal comes first. */
int arrival_await(struct client *client, const struct invocation *invocation,
                  struct muster_error *err);
