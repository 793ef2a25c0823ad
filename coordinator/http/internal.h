/* What the files of the HTTP server share, by the file that defines it. */
#pragma once

#include <event2/http.h>
#include <event2/keyvalq_struct.h>

#include "coordinator/api/event_json.h"
#include "coordinator/http/http.h"
#include "coordinator/internal.h"
#include "os/http_limiter.h"

struct http {
    struct coordinator *coordinator;
    struct evhttp *server;
    struct http_limiter *limiter;
    char *credential, *cookie_name;
    GQueue digests;      /* The latest used first. */
    GTree *event_counts; /* By kind. */
};

/* access.c */

int access_open(struct http *http, const struct endpoint *endpoint, struct muster_error *err);
bool access_is_credential(const struct http *http, const char *offered);
bool access_is_granted(const struct http *http, const struct evkeyvalq *headers);

/* api.c */

/* `path` follows /api/v1/. Returns an HTTP status, and for HTTP_OK the answer. */
int api_answer(struct http *http, const char *path, const struct evkeyvalq *parameters,
               json_t **ret, struct muster_error *err);

/* tally.c */

extern const char *const host_states[], *const job_states[]; /* NULL-terminated. */

struct tally {
    GTree *hosts, *jobs; /* Counts, by state. */
    int64_t slots, slots_used, gpus, faulty_gpus, gpu_memory_total, gpu_memory_free;
};

struct tally tally_take(const struct coordinator *coordinator);
void tally_clear(struct tally *tally);
GTree *counts_new(void);
void counts_add(GTree *counts, const char *name, size_t amount);

/* metrics.c */

void metrics_write(const struct http *http, struct evbuffer *out);

/* digest.c */

/* A job's reported metrics, thinned out to a fixed size, and its latest events. */
json_t *digest_describe(struct http *http, const struct record *record);
void digest_free(void *self);

/* tail.c */

/* The last lines of a log, with the events among them. A negative rank stands for all. */
json_t *tail_describe(struct job_log *log, int rank, size_t count);
