#include "coordinator/http/log_query.h"

#include "coordinator/http/charts.h"
#include "coordinator/http/tail.h"

struct log_piece *log_query_locate(const struct log_query *query, const struct job_records *records,
                                   GQueue *charts) {
    if (query->view == VIEW_POOL_EVENTS)
        return job_log_locate_tail(records->timeline->log, TAIL_BYTES);
    const struct job_record *record = job_records_find(records, query->job);
    if (!record)
        return NULL;
    if (query->view == VIEW_LINES)
        return job_log_locate_tail(record->streams[WIRE__FOLLOW__STREAM__LOG]->log, TAIL_BYTES);
    return charts_locate(charts, query->job, record->streams[WIRE__FOLLOW__STREAM__TIMELINE]->log);
}

json_t *log_query_answer(const struct log_query *query, GQueue *charts,
                         const struct log_piece *piece) {
    if (query->view == VIEW_CHART)
        return charts_describe(charts, query->job, piece);
    return json_pack("{s:o}", query->view == VIEW_LINES ? "lines" : "events",
                     tail_describe(piece, query->rank, query->limit));
}
