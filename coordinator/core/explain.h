/* The state of hosts and jobs, in words. Returned text is the caller's unless it is const. */
#pragma once

#include "coordinator/core/model.h"

const char *host_state_name(const struct host *host);
/* Why the host is in that state; "" if there is nothing to say. */
char *explain_host(const struct host *host);
int host_healthy_gpus(const struct host *host);
/* For ranks of one CPU, and of one GPU if the host has any. */
int host_slots(const struct host *host);
int host_slots_used(const struct host *host);

const char *job_state_name(const struct job *job);
const char *failure_kind_name(enum failure_kind kind);
/* What the job waits for, or how it ended; "" while it simply runs. */
char *explain_job(const struct core *core, const struct job *job);
/* "2 to 8 ranks". */
char *explain_range(const struct job_policy *policy);
/* "a, b, c and 5 more". */
char *explain_members(const struct generation *generation);
/* Why the member's host must give up slots, if the cause lies with the host; else NULL. */
char *explain_withdrawal(const struct member *member);
char *explain_growth(const struct job *job);

int64_t stopwatch_read(const struct stopwatch *watch, int64_t now_ms);
/* By when every silent member must have stopped its ranks of its own accord. */
int64_t generation_lease_end(const struct core *core, const struct generation *generation);
