/* A job's reported metrics, thinned out to a fixed size, and its latest events. It follows the
 * job's timeline while someone looks at it, a bounded piece with each request. */
#pragma once

#include <glib.h>
#include <jansson.h>

#include "coordinator/logs/job_records.h"

/* `charts` is a cache, with the latest used first. */
json_t *charts_describe(GQueue *charts, const struct job_record *record);
void charts_clear(GQueue *charts);
