/* The witness: a sleeping fork of the agent. Should the agent be killed, it waits until the keepers
 * have ended every rank, and then tells the coordinator, which need not wait for a time-out. */
#pragma once

#include <sys/types.h>

#include "worker/agent.h"

struct witness {
    pid_t pid;
    int presence_fd; /* It speaks when the last copy of this has been closed. */
};

/* Before the process has threads. */
struct witness *witness_start(const struct agent_options *options, uint64_t incarnation,
                              struct muster_error *err);
/* Ends it unheard. Accepts NULL. */
void witness_dismiss(struct witness *witness);
/* The agent is leaving as planned but could not say so, and jobs wait to hear it. Accepts NULL. */
void witness_leave_behind(struct witness *witness);
