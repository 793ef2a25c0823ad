/* The state of hosts and jobs, in words. Returned text is the caller's unless it is const. */
#pragma once

#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

const char *host_state_name(const struct host *host);
/* Why the host is in that state; "" if there is nothing to say. */
char *explain_host(const struct host *host);

const char *job_state_name(const struct job *job);
/* What the job waits for, or how it ended; "" while it simply runs. */
char *explain_job(const struct core *core, const struct job *job);
/* "2 to 8 ranks". */
char *explain_range(const struct job_policy *policy);
/* "a, b, c and 5 more". */
char *explain_nodes(const struct generation *generation);
/* " (rack=1, rack=2)", to follow that for a job with --topology; otherwise "". */
char *explain_domains(const struct job *job);
/* Why the node's host must give up slots, if the cause lies with the host; else NULL. */
char *explain_shrink(const struct node *node);
char *explain_growth(const struct job *job);
