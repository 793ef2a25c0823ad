/* The agent that `muster horovodrun` has on each host. It runs as this same command, with
 * REMOTE_AGENT_FLAG first, and leaves as soon as it has lost the coordinator. */
#pragma once

#include "compat/horovod/host_list.h"

#define REMOTE_AGENT_FLAG "--remote-agent"

bool remote_agent_is_local(const char *host);
/* The coordinator's launch_agent. */
char *remote_agent_template(const struct horovodrun_args *args, const struct host_list *hosts,
                            uint16_t port);
/* Becomes the agent, or the ssh that starts it. The token is on standard input. */
int remote_agent_run(const struct command *command, char **argv);
