/* The state of the pool as JSON, as docs/commands.md describes it. */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "coordinator/api/pool.h"
#include "coordinator/core/model/generation.h"
#include "coordinator/core/model/host.h"
#include "coordinator/core/model/job.h"
#include "proto/link/deflated.h"
#include "proto/link/identity.h"

/* `only` may be NULL for all jobs. What may quote a job's command or output is only for its owner.
 * Returns what the deflater, which may be NULL, has not taken. */
char *status_describe(const struct pool *pool, const struct job *only,
                      const struct identity *reader, struct deflater *deflater);

/* How long the journal or the logs have lately waited for the disk. */
int64_t status_disk_wait_ms(const struct pool *pool);

/* Its parts, for those who show a page at a time. */
void status_put_host(GString *out, const struct host *host);
void status_put_rank(GString *out, const struct node *node, int local_rank);
void status_put_generations(GString *out, const struct pool *pool, const struct job *job,
                            bool with_ranks, struct deflater *deflater);
json_t *status_describe_absent_host(const struct pool *pool, const char *name);
/* Without its ranks and generations. The position is 0 if it is not queued. */
json_t *status_describe_job(const struct pool *pool, const struct job *job, int queue_position);
/* The labels that it is shown with. Release them with g_strfreev. */
char **status_host_labels(const struct host *host);
/* null for NEVER. */
json_t *status_moment(int64_t moment_ms, int64_t epoch_ms);
double status_waited_seconds(const struct job *job);
