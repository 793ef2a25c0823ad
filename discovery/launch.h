/* One run of the launch command, which may outlive this process. */
#pragma once

#include <event2/event.h>

#include "common/error.h"

struct launch;

/* `failure` is NULL if the command exited 0. The launch is gone once this returns. */
typedef void launch_end_fn(const char *failure, void *context);

struct launch *launch_start(struct event_base *base, char **argv, const char *token,
                            launch_end_fn *on_end, void *context, struct muster_error *err);
/* Adds the last line that the command has written to stderr so far, without the token. */
void launch_quote_stderr(const struct launch *launch, struct muster_error *err);
/* The command runs on, and on_end is not called. Accepts NULL. */
void launch_abandon(struct launch *launch);
