/* The adapter of an agent that has a dedicated_job. */
#pragma once

#include "worker/agent.h"
#include "worker/dedicated_job.h"

/* Sets the adapter, and the options that go with it. The job must outlive the agent. */
void dedicated_agent_configure(struct agent_options *options, const struct dedicated_job *job);
