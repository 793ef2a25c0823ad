/* Hosts and jobs as JSON, and back, for the journal. The names of the fields are a format: they are
 * only ever added to. A snapshot may lag; agents' hellos supply the rest.
 *
 * `epoch_ms` is the Unix time at which the core's clock read 0. */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "coordinator/core/model/state.h"

/* Returns compact text. */
char *host_save(const struct host *host, int64_t epoch_ms);
/* Adds members to the object that is open in `out`. */
void job_save(GString *out, const struct job *job, int64_t epoch_ms);

/* A generation that has been replaced is saved in two parts, so that its nodes can be dropped
 * sooner. Both return compact text, and touch nothing but `past`. */
char *past_generation_save(const struct generation *past, int64_t epoch_ms);
char *past_nodes_save(const struct generation *past);
/* `nodes` is text, or NULL. Its moments are Unix times. Release it with generation_free. */
struct generation *past_generation_restore(const json_t *saved, const char *nodes);

/* Into a new core: first all hosts, then the jobs in order of their ids. Both fail, having done
 * nothing that matters, for what they could not have written. `policy` is as it was submitted. */
bool core_restore_host(struct core *core, const json_t *saved, int64_t epoch_ms);
const struct job *core_restore_job(struct core *core, struct job_name name,
                                   const struct job_policy *policy, const json_t *saved,
                                   int64_t epoch_ms);
/* Moves the moments of what has been restored, since `epoch_ms` has turned out wrong. */
void core_shift_restored(struct core *core, int64_t by_ms);
