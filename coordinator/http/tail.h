/* The end of a log, at a cost that does not depend on the log's size. */
#pragma once

#include <jansson.h>

#include "coordinator/logs/job_log.h"

/* The last lines, with the events among them. A negative rank stands for all. */
json_t *tail_describe(struct job_log *log, int rank, size_t count);
