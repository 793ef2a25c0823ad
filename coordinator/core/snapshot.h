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

/* Into a new core: first all hosts, then the jobs in order of their ids. Both return false, having
 * done nothing that matters, for what they could not have written. A job is first submitted as it
 * was at the start, and then brought up to date. */
bool core_restore_host(struct core *core, const json_t *saved, int64_t epoch_ms);
bool core_restore_job(struct core *core, struct job *job, const json_t *saved, int64_t epoch_ms);
