/* Turns the coordinator's orders about a job into events of the core. */
#pragma once

#include "proto/message.h"
#include "worker/services.h"

void orders_obey(struct agent_services *services, const Wire__Message *message);
/* To each rank that is running. */
void orders_signal(const struct local_job *job, int signo, bool came_to_host);
