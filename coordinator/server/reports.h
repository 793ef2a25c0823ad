/* What agents say, put into the core's terms. */
#pragma once

#include <glib.h>

#include "coordinator/core/model/report.h"
#include "coordinator/server/session.h"
#include "proto/message.h"

/* A report borrows its strings from the message, and the rest from the arena. */
struct host_report reports_read_host(const Wire__HostState *state, GPtrArray *arena);
struct job_report reports_read_job(const Wire__JobReport *report, GPtrArray *arena);

/* Any message from the agent that speaks for that host. */
void reports_take(struct session *session, struct host *host, const Wire__Message *message);
/* A hint that one is about to come on that session. */
void reports_prefetch(void *self);
