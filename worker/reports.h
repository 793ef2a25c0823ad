/* What the agent tells the coordinator about its host and its jobs. */
#pragma once

#include "proto/message.h"
#include "worker/services.h"

void report_hello(struct agent_services *services);
void report_host(struct agent_services *services);
void report_job(struct agent_services *services, struct local_job *job);
/* For a job that the host does not take. With an `exit_code` of 0, it may later. */
void report_refusal(struct agent_services *services, const Wire__Prepare *prepare, const char *why,
                    int exit_code);
void report_released(struct agent_services *services, uint64_t key);
void report_heartbeat(struct agent_services *services, bool needs_echo);
/* After a last report of each job. */
void report_farewell(struct agent_services *services);
