/* The end of a log, at a cost that does not depend on the log's size. */
#pragma once

#include <jansson.h>

#include "coordinator/logs/log_piece.h"

#define TAIL_BYTES (512 << 10)

/* The last lines, with the events among them. A negative rank stands for all. */
json_t *tail_describe(const struct log_piece *tail, int rank, size_t count);
/* An event that stands for a part of a log that is no longer kept. */
json_t *tail_describe_gap(uint64_t bytes);
