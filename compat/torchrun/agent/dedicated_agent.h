/* The adapter of an agent that has a dedicated_job. */
#pragma once

#include "compat/torchrun/agent/dedicated_job.h"
#include "worker/agent.h"

/* Sets the adapter, and the options that go with it. The job must outlive the agent. */
void dedicated_agent_configure(struct agent_options *options, const struct dedicated_job *job);
