/* Tells the coordinator how a job's ranks are getting on, and what they use. */
#pragma once

#include "worker/services.h"

void report_pace(struct agent_services *services, struct local_job *job);
