/* What the agent tells the coordinator about its host and its jobs. */
#pragma once

#include "worker/services.h"

void report_hello(struct agent_services *services);
void report_host(struct agent_services *services);
void report_job(struct agent_services *services, struct local_job *job);
void report_released(struct agent_services *services, uint64_t key);
void report_heartbeat(struct agent_services *services, bool needs_echo);
/* After a last report of each job. */
void report_farewell(struct agent_services *services);
