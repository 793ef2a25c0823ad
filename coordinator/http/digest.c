/* Follows a job's timeline while someone looks at it, a bounded piece with each request. */
#include "coordinator/http/internal.h"
#include "coordinator/logs/stream.h"

#define DIGESTS_KEPT 16
#define SERIES_MAX 32
#define SERIES_NAME_MAX_BYTES 200
#define BUCKETS 256
#define EVENTS_KEPT 100
#define WORK_MS 10
#define CHUNK_BYTES (32 << 10)

struct bucket {
    double mean, least, most;
    uint64_t count;
};

struct series {
    char *name;
    json_t *last;
    struct bucket buckets[BUCKETS];
};

struct digest {
    uint64_t job, offset;
    struct evbuffer *unread;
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

void digest_free(void *self) {
    struct digest *digest = self;
    evbuffer_free(digest->unread);
    g_ptr_array_unref(digest->series);
    json_decref(digest->events);
    g_free(digest);
}

static struct bucket merge(struct bucket a, struct bucket b) {
    if (a.count == 0 || b.count == 0)
        return a.count ? a : b;
    double share = (double)b.count / (double)(a.count + b.count);
    return (struct bucket){a.mean * (1 - share) + b.mean * share, MIN(a.least, b.least),
                           MAX(a.most, b.most), a.count + b.count};
}

static size_t bucket_for(struct digest *digest, int64_t time_ms) {
    time_ms = CLAMP(time_ms, 1, NEVER);
    digest->origin_ms = digest->origin_ms ?: time_ms;
    for (; time_ms - digest->origin_ms >= BUCKETS * digest->bucket_ms; digest->bucket_ms *= 2) {
        FOR_EACH (struct series, series, digest->series) {
            struct bucket *buckets = series->buckets;
            for (size_t i = 0; i < BUCKETS; i++)
                buckets[i] = i < BUCKETS / 2 ? merge(buckets[2 * i], buckets[2 * i + 1])
                                             : (struct bucket){0};
        }
    }
    return MAX(time_ms - digest->origin_ms, 0) / digest->bucket_ms;
}

static struct series *series_for(struct digest *digest, const char *name) {
    FOR_EACH (struct series, series, digest->series)
        if (g_str_equal(series->name, name))
            return series;
    if (digest->series->len == SERIES_MAX || strlen(name) > SERIES_NAME_MAX_BYTES) {
        digest->omits_series = true;
        return NULL;
    }
    struct series *series = g_new0(struct series, 1);
    series->name = g_strdup(name);
    g_ptr_array_add(digest->series, series);
    return series;
}

static bool is_not_finite(const json_t *value) {
    return json_is_string(value) &&
           g_strv_contains((const char *[]){"NaN", "Infinity", "-Infinity", NULL},
                           json_string_value(value));
}

static void take_report(struct digest *digest, const Wire__Output *output) {
    json_auto_t *report = json_loadb((char *)output->lines.data, output->lines.len, 0, NULL);
    size_t at = bucket_for(digest, output->time);
    const char *name;
    json_t *value;
    json_object_foreach (report, name, value) {
        struct series *series =
            json_is_number(value) || is_not_finite(value) ? series_for(digest, name) : NULL;
        if (!series)
            continue;
        json_decref(series->last);
        series->last = json_incref(value);
        double number = json_number_value(value);
        series->buckets[at] = merge(series->buckets[at],
                                    (struct bucket){number, number, number, json_is_number(value)});
    }
}

static void take_entries(struct digest *digest) {
    for (Wire__Message *entry; message_read(digest->unread, 2 * MESSAGE_MAX_BYTES, &entry) > 0;
         message_free(entry)) {
        if (entry->body_case == WIRE__MESSAGE__BODY_EVENT)
            json_array_append_new(digest->events, event_describe(entry->event));
        else if (entry->body_case == WIRE__MESSAGE__BODY_OUTPUT &&
                 entry->output->kind == WIRE__OUTPUT__KIND__METRICS)
            take_report(digest, entry->output);
        if (json_array_size(digest->events) > EVENTS_KEPT)
            json_array_remove(digest->events, 0);
    }
}

/* Returns whether it has reached the end. */
static bool catch_up(struct digest *digest, struct job_log *log) {
    job_log_flush(log);
    for (int64_t deadline_ms = clock_now_ms() + WORK_MS; clock_now_ms() < deadline_ms;) {
        uint8_t bytes[CHUNK_BYTES];
        uint64_t wanted = digest->offset;
        size_t count = job_log_read(log, &digest->offset, bytes, sizeof bytes);
        if (digest->offset != wanted)
            evbuffer_drain(digest->unread, evbuffer_get_length(digest->unread));
        if (count == 0)
            return true;
        digest->offset += count;
        evbuffer_add(digest->unread, bytes, count);
        take_entries(digest);
    }
    return false;
}

static struct digest *take_digest(GQueue *digests, uint64_t job) {
    for (GList *node = digests->head; node; node = node->next) {
        struct digest *digest = node->data;
        if (digest->job == job) {
            g_queue_delete_link(digests, node);
            return digest;
        }
    }
    if (digests->length == DIGESTS_KEPT)
        digest_free(g_queue_pop_tail(digests));
    struct digest *digest = g_new(struct digest, 1);
    *digest = (struct digest){job, .unread = evbuffer_new(), .bucket_ms = 1,
                              .series = g_ptr_array_new_with_free_func(series_free),
                              .events = json_array()};
    return digest;
}

static json_t *describe_series(const struct digest *digest, const struct series *series) {
    json_t *points = json_array();
    for (int i = 0; i < BUCKETS; i++) {
        const struct bucket *bucket = &series->buckets[i];
        if (bucket->count > 0)
            json_array_append_new(points,
                                  json_pack("[I, f, f, f]",
                                            (json_int_t)digest->origin_ms + i * digest->bucket_ms,
                                            CLAMP(bucket->mean, bucket->least, bucket->most),
                                            bucket->least, bucket->most));
    }
    return json_pack("{s:s, s:O, s:o}", "name", series->name, "last", series->last, "points",
                     points);
}

json_t *digest_describe(struct http *http, const struct record *record) {
    struct digest *digest = take_digest(&http->digests, record->key);
    g_queue_push_head(&http->digests, digest);
    bool is_complete = catch_up(digest, record->streams[WIRE__FOLLOW__STREAM__TIMELINE]->log);
    json_t *described = json_array();
    FOR_EACH (struct series, series, digest->series)
        json_array_append_new(described, describe_series(digest, series));
    return json_pack("{s:b, s:b, s:o, s:O}", "complete", is_complete, "omits_series",
                     digest->omits_series, "series", described, "events", digest->events);
}
