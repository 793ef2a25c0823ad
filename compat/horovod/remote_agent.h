/* The agent that `muster horovodrun` has on each host. It runs as this same command, with
 * OUTPOST_FLAG first, and leaves as soon as it has lost the coordinator. */
#pragma once

#include "compat/horovod/host_list.h"

#define OUTPOST_FLAG "--outpost"

bool outpost_is_local(const char *host);
/* The coordinator's launch_agent. */
char *outpost_template(const struct invocation *invocation, const struct roster *roster,
                       uint16_t port);
/* Becomes the agent, or the ssh that starts it. The token is on standard input. */
int outpost_run(const struct command *command, char **argv);
