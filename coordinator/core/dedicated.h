/* A dedicated agent brings its own job, as a node of `muster torchrun` does. Its host serves that
 * one job, which no other kind of host serves. The first agent to name a rendezvous id submits the
 * job, and the rest join it until it has ended. Each is sent the job's events and its end. */
#pragma once

#include <glib.h>

#include "common/error.h"
#include "coordinator/core/model/action.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/report.h"
#include "coordinator/core/model/state.h"

/* The job may be pending. An agent that is late for one that has succeeded gets none. */
struct job *dedicated_find_or_submit(struct core *core, const struct host_hello *hello,
                                     struct muster_error *err);
/* Whether the agent's settings allow it to join the job. */
int dedicated_check(const struct core *core, const struct job *job, const struct host_hello *hello,
                    struct muster_error *err);
/* With a NULL job, makes it an ordinary host. */
void dedicated_assign(struct core *core, struct host *host, struct job *job,
                      const struct dedicated_hello *hello);
/* Tells an agent that has just been admitted how its job stands. */
void dedicated_greet(struct core *core, struct host *host, struct job *job);
/* After a round, tells new agents what their job still waits for. */
void dedicated_report_waiting(struct core *core);
/* Appends to `out` a copy of an event, or of a job's end, for each agent of that job. */
void dedicated_forward(const struct core *core, const struct action *action, GQueue *out);

/* The host may be forgotten. */
void dedicated_note_exit(struct core *core, struct host *host);
/* A job that all its agents have left must not be there for the next launch with its id. */
void dedicated_cancel_if_deserted(struct core *core, struct job *job);
/* Dedicated hosts do not outlast their job. One that is still connected is left alone. */
void dedicated_forget_hosts(struct core *core, const struct job *job);
