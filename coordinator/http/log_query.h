/* The answers of the JSON API that are in a log, and so come once the disk has been read. */
#pragma once

#include <glib.h>
#include <jansson.h>

#include "coordinator/logs/job_records.h"

enum log_view { VIEW_NONE, VIEW_POOL_EVENTS, VIEW_LINES, VIEW_CHART };

struct log_query {
    enum log_view view;
    uint64_t job;
    int rank, limit;
};

/* NULL if the job is gone. `charts` is as in charts.h. */
struct log_piece *log_query_locate(const struct log_query *query, const struct job_records *records,
                                   GQueue *charts);
json_t *log_query_answer(const struct log_query *query, GQueue *charts,
                         const struct log_piece *piece);
