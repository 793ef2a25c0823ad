#include "coordinator/http/charts.h"

#include "common/duration.h"
#include "common/each.h"
#include "coordinator/api/event_json.h"
#include "coordinator/http/tail.h"
#include "proto/inbox.h"

#define CHARTS_KEPT 16
#define SERIES_MAX 32
#define SERIES_NAME_MAX_BYTES 200
#define BUCKETS 256
#define EVENTS_KEPT 100
#define PIECE_BYTES (256 << 10)

struct bucket {
    double mean, least, most;
    uint64_t count;
};

struct series {
    char *name;
    json_t *last;
    struct bucket buckets[BUCKETS];
};

struct chart {
    uint64_t job, offset;
    struct inbox unread;
    int64_t origin_ms, bucket_ms; /* The buckets widen as the job goes on. */
    GPtrArray *series;
    bool omits_series;
    json_t *events;
};

static void series_free(void *self) {
    struct series *series = self;
    g_free(series->name);
    json_decref(series->last);
    g_free(series);
}

static void chart_free(void *self) {
    struct chart *chart = self;
    inbox_clear(&chart->unread);
    g_ptr_array_unref(chart->series);
    json_decref(chart->events);
    g_free(chart);
}

void charts_clear(GQueue *charts) {
    g_queue_clear_full(charts, chart_free);
}

static struct bucket merge(struct bucket a, struct bucket b) {
    if (a.count == 0 || b.count == 0)
        return a.count ? a : b;
    double share = (double)b.count / (double)(a.count + b.count);
    return (struct bucket){a.mean * (1 - share) + b.mean * share, MIN(a.least, b.least),
                           MAX(a.most, b.most), a.count + b.count};
}

static size_t bucket_for(struct chart *chart, int64_t time_ms) {
    time_ms = CLAMP(time_ms, 1, NEVER);
    chart->origin_ms = chart->origin_ms ?: time_ms;
    for (; time_ms - chart->origin_ms >= BUCKETS * chart->bucket_ms; chart->bucket_ms *= 2) {
        FOR_EACH (struct series, series, chart->series) {
            struct bucket *buckets = series->buckets;
            for (size_t i = 0; i < BUCKETS; i++)
                buckets[i] = i < BUCKETS / 2 ? merge(buckets[2 * i], buckets[2 * i + 1])
                                             : (struct bucket){0};
        }
    }
    return MAX(time_ms - chart->origin_ms, 0) / chart->bucket_ms;
}

static struct series *series_for(struct chart *chart, const char *name) {
    FOR_EACH (struct series, series, chart->series)
        if (g_str_equal(series->name, name))
            return series;
    if (chart->series->len == SERIES_MAX || strlen(name) > SERIES_NAME_MAX_BYTES) {
        chart->omits_series = true;
        return NULL;
    }
    struct series *series = g_new0(struct series, 1);
    series->name = g_strdup(name);
    g_ptr_array_add(chart->series, series);
    return series;
}

static bool is_not_finite(const json_t *value) {
    return json_is_string(value) &&
           g_strv_contains((const char *[]){"NaN", "Infinity", "-Infinity", NULL},
                           json_string_value(value));
}

static void take_report(struct chart *chart, const Wire__Output *output) {
    json_auto_t *report = json_loadb((char *)output->lines.data, output->lines.len, 0, NULL);
    size_t at = bucket_for(chart, output->time);
    const char *name;
    json_t *value;
    json_object_foreach (report, name, value) {
        struct series *series =
            json_is_number(value) || is_not_finite(value) ? series_for(chart, name) : NULL;
        if (!series)
            continue;
        json_decref(series->last);
        series->last = json_incref(value);
        double number = json_number_value(value);
        series->buckets[at] = merge(series->buckets[at],
                                    (struct bucket){number, number, number, json_is_number(value)});
    }
}

static bool take_entry(const void *message, size_t frame_bytes, void *self) {
    const Wire__Message *entry = message;
    struct chart *chart = self;
    if (entry->body_case == WIRE__MESSAGE__BODY_EVENT)
        json_array_append_new(chart->events, event_describe(entry->event));
    else if (entry->body_case == WIRE__MESSAGE__BODY_OUTPUT &&
             entry->output->kind == WIRE__OUTPUT__KIND__METRICS)
        take_report(chart, entry->output);
    if (json_array_size(chart->events) > EVENTS_KEPT)
        json_array_remove(chart->events, 0);
    return true;
}

/* Another request may have brought some of it already. */
static void take_piece(struct chart *chart, const struct log_piece *piece) {
    if (piece->offset > chart->offset) {
        inbox_clear(&chart->unread);
        json_array_append_new(chart->events, tail_describe_gap(piece->offset - chart->offset));
        chart->offset = piece->offset;
    }
    size_t known = chart->offset - piece->offset;
    if (known >= piece->length)
        return;
    chart->offset += piece->length - known;
    inbox_take(&chart->unread, &wire__message__descriptor, piece->bytes + known,
               piece->length - known, 2 * MESSAGE_MAX_BYTES, take_entry, chart);
}

static struct chart *find_chart(const GQueue *charts, uint64_t job) {
    for (GList *at = charts->head; at; at = at->next)
        if (((struct chart *)at->data)->job == job)
            return at->data;
    return NULL;
}

static struct chart *take_chart(GQueue *charts, uint64_t job) {
    struct chart *known = find_chart(charts, job);
    if (known) {
        g_queue_remove(charts, known);
        return known;
    }
    if (charts->length == CHARTS_KEPT)
        chart_free(g_queue_pop_tail(charts));
    struct chart *chart = g_new(struct chart, 1);
    *chart =
        (struct chart){job, .bucket_ms = 1, .series = g_ptr_array_new_with_free_func(series_free),
                       .events = json_array()};
    return chart;
}

static json_t *describe_series(const struct chart *chart, const struct series *series) {
    json_t *points = json_array();
    for (int i = 0; i < BUCKETS; i++) {
        const struct bucket *bucket = &series->buckets[i];
        if (bucket->count > 0)
            json_array_append_new(points,
                                  json_pack("[I, f, f, f]",
                                            (json_int_t)chart->origin_ms + i * chart->bucket_ms,
                                            CLAMP(bucket->mean, bucket->least, bucket->most),
                                            bucket->least, bucket->most));
    }
    return json_pack("{s:s, s:O, s:o}", "name", series->name, "last", series->last, "points",
                     points);
}

struct log_piece *charts_locate(GQueue *charts, uint64_t job, const struct job_log *timeline) {
    struct chart *chart = take_chart(charts, job);
    g_queue_push_head(charts, chart);
    return job_log_locate(timeline, chart->offset, PIECE_BYTES);
}

json_t *charts_describe(GQueue *charts, uint64_t job, const struct log_piece *piece) {
    struct chart *chart = find_chart(charts, job);
    /* Others have pushed it out meanwhile, so it must begin again. */
    if (!chart)
        return json_pack("{s:b, s:b, s:[], s:[]}", "complete", false, "omits_series", false,
                         "series", "events");
    take_piece(chart, piece);
    bool is_complete = piece->length == 0 || piece->offset + piece->length >= piece->log_end;
    json_t *described = json_array();
    FOR_EACH (struct series, series, chart->series)
        json_array_append_new(described, describe_series(chart, series));
    return json_pack("{s:b, s:b, s:o, s:O}", "complete", is_complete, "omits_series",
                     chart->omits_series, "series", described, "events", chart->events);
}
