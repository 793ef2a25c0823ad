/* A job's reported metrics, thinned out to a fixed size, and its latest events. It follows the
 * job's timeline while someone looks at it, a bounded piece with each request. */
#pragma once

#include <glib.h>
#include <jansson.h>

#include "coordinator/logs/job_log.h"

/* `charts` is a cache, with the latest used first. This finds the piece that a job's chart needs
 * next, and the other takes it once it has been read. */
struct log_piece *charts_locate(GQueue *charts, uint64_t job, const struct job_log *timeline);
json_t *charts_describe(GQueue *charts, uint64_t job, const struct log_piece *piece);
void charts_clear(GQueue *charts);
