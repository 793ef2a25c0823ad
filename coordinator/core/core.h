/* Every decision of the coordinator, as a pure state machine: inputs and the time go in, actions
 * come out. It has no sockets, no clock and no unseeded randomness.
 *
 * An input only records a fact. core_advance then does whatever all the facts call for, so a burst
 * of inputs costs one round of decisions, and their order within the burst does not matter.
 *
 *   model/      The state, and the actions. Start at state.h.
 *   schedule/   How many slots a job has, on which hosts, and in what order.
 *   health/     Which hosts and ranks are at fault, and what that costs.
 *   progress/   How far jobs have come, and where their time goes.
 *   cache/      Which commits in memory are whole, and where their shards are copied to.
 *   scaling/    What the pool lacks, and which hosts it can give back.
 *   lifecycle/  What hosts and jobs do next.
 *
 * schedule/, health/ and progress/ use only model/; cache/ also schedule/; lifecycle/ all five. On
 * top of them, admission.h lets agents and jobs in, dedicated.h has the rules for torchrun's jobs,
 * durability.h says what the journal must write and what waits for it, and restart.h and
 * adoption.h make up for what it has missed. The inputs are the core_*
 * functions of the headers below that are not in model/. */
#pragma once

#include "common/each.h"
#include "coordinator/core/admission.h"
#include "coordinator/core/cache/holdings.h"
#include "coordinator/core/durability.h"
#include "coordinator/core/health/drain.h"
#include "coordinator/core/health/host_health.h"
#include "coordinator/core/health/steps/stalls.h"
#include "coordinator/core/health/steps/stragglers.h"
#include "coordinator/core/lifecycle/explain.h"
#include "coordinator/core/lifecycle/hosts.h"
#include "coordinator/core/lifecycle/jobs.h"
#include "coordinator/core/lifecycle/reports.h"
#include "coordinator/core/links/bad_links.h"
#include "coordinator/core/model/action.h"
#include "coordinator/core/model/allocation.h"
#include "coordinator/core/model/connection.h"
#include "coordinator/core/model/event.h"
#include "coordinator/core/model/failure.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/rank.h"
#include "coordinator/core/model/report.h"
#include "coordinator/core/model/state.h"
#include "coordinator/core/model/stopwatch.h"
#include "coordinator/core/progress/reports.h"
#include "coordinator/core/restart.h"
#include "coordinator/core/schedule/listing.h"
#include "coordinator/core/snapshot.h"

struct core *core_new(const struct core_settings *settings, int64_t now_ms);
void core_free(struct core *core);

/* Precedes the inputs that happen at that time. The clock is monotonic. */
void core_set_time(struct core *core, int64_t now_ms);
/* Who gives the commands that follow, for their events; or NULL. It borrows the name. */
void core_set_commander(struct core *core, const char *name);
/* For what the shell keeps, such as tokens. */
void core_announce(struct core *core, enum event_code code, const char *text);
/* Takes a job that has ended out of the history. */
int core_remove_job(struct core *core, struct job *job, struct muster_error *err);
/* Decides, and returns the time at which to be called again if nothing happens before. */
int64_t core_advance(struct core *core);
/* The actions that may be carried out now, in order, for actions_pop and action_free. One for an
 * agent is void if its connection has closed by its turn. */
GQueue core_take_actions(struct core *core);
