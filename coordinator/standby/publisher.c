#include "coordinator/standby/publisher.h"

#include <errno.h>

#include "coordinator/standby/upload.h"
#include "os/background.h"
#include "os/clock.h"
#include "os/log.h"

#define LEAST_LOG_PARTS 2
#define RETRY_MS 100
#define TIMEOUTS_BEFORE_RESIGNING 3

/* It may outlive the publisher, on its thread. */
struct attempt {
    struct upload upload;
    int64_t compact_to; /* A revision, or 0. */
    struct uploader *uploader;
    int result;
    struct muster_error err;
};

/* Tries one upload until it succeeds. */
struct uploader {
    struct publisher *publisher;
    void (*on_done)(struct publisher *publisher, const struct upload *upload);
    struct attempt *attempt;
    struct background *background;
    struct event *retry;
    int64_t failing_since_ms;
};

struct publisher {
    struct publisher_options options;
    GString *statements; /* That no upload has taken yet. */
    struct uploader entries, images;
    void (*done)(void *owner);
    void *owner;
    int64_t image_bytes, log_bytes;
    int64_t log_bytes_in_image; /* That is being uploaded. */
    int64_t image_revision;     /* Of this term's last image, or else of its election. */
    struct log_throttle complaints;
};

static void attempt_clear(void *self) {
    upload_clear(&((struct attempt *)self)->upload);
}

static void attempt_unref(void *self) {
    g_atomic_rc_box_release_full(self, attempt_clear);
}

static void run_attempt(void *self) {
    struct attempt *attempt = self;
    struct upload *upload = &attempt->upload;
    attempt->result = upload_run(upload, &attempt->err);
    if (attempt->result == 0 && attempt->compact_to &&
        etcd_compact(upload->etcd, attempt->compact_to, upload->timeout_ms, &attempt->err) == 0)
        attempt->compact_to = 0;
}

static void note_failure(struct uploader *uploader, int code, struct muster_error *err) {
    const struct publisher_options *options = &uploader->publisher->options;
    uploader->failing_since_ms = MIN(uploader->failing_since_ms, clock_now_ms());
    if (code != -ESTALE && clock_now_ms() - uploader->failing_since_ms <
                               TIMEOUTS_BEFORE_RESIGNING * options->timeout_ms)
        timer_after(uploader->retry, RETRY_MS);
    else
        term_end(options->term, muster_error_prefix(err, err, "it cannot write")->message);
}

static void end_attempt(void *self) {
    struct attempt *attempt = self;
    struct uploader *uploader = attempt->uploader;
    uploader->background = NULL;
    if (attempt->result < 0) {
        note_failure(uploader, attempt->result, &attempt->err);
        return;
    }
    if (attempt->compact_to)
        log_throttled(&uploader->publisher->complaints,
                      "cannot compact %s; give etcd --auto-compaction-retention, or it will fill",
                      attempt->err.message);
    /* The background still has a reference. */
    attempt_unref(g_steal_pointer(&uploader->attempt));
    uploader->on_done(uploader->publisher, &attempt->upload);
}

static void begin_attempt(evutil_socket_t fd, short what, void *self) {
    static const struct background_task task = {run_attempt, end_attempt, attempt_unref};
    struct uploader *uploader = self;
    struct muster_error err;
    uploader->background = background_start(uploader->publisher->options.base, &task,
                                            g_atomic_rc_box_acquire(uploader->attempt), &err);
    if (!uploader->background)
        note_failure(uploader, -EAGAIN, &err);
}

/* Takes over `plain`. */
static void begin_upload(struct uploader *uploader, enum upload_kind kind, GBytes *plain) {
    const struct publisher *publisher = uploader->publisher;
    const struct publisher_options *options = &publisher->options;
    struct position head = options->replica->head;
    head.image_bytes = publisher->image_bytes;
    head.log_bytes = publisher->log_bytes;
    uploader->failing_since_ms = NEVER;
    uploader->attempt = g_atomic_rc_box_new(struct attempt);
    /* History is kept for one image's time, since other users of etcd may be reading it. */
    *uploader->attempt = (struct attempt){
        {kind, etcd_ref(options->etcd), options->key, term_election(options->term),
         options->timeout_ms, plain, head, options->head_revision},
        kind == UPLOAD_IMAGE ? publisher->image_revision : 0,
        uploader,
    };
    begin_attempt(-1, 0, uploader);
}

static void on_image_done(struct publisher *publisher, const struct upload *upload) {
    publisher->image_bytes = upload->position.image_bytes;
    publisher->image_revision = upload->revision;
    publisher->log_bytes -= publisher->log_bytes_in_image;
}

static void on_entry_done(struct publisher *publisher, const struct upload *upload) {
    struct replica *replica = publisher->options.replica;
    replica->head = upload->position;
    publisher->options.head_revision = upload->revision;
    publisher->options.needs_image = false;
    if (upload->kind == UPLOAD_FIRST_IMAGE) {
        publisher->image_bytes = upload->position.image_bytes;
        publisher->log_bytes = 0;
    } else {
        publisher->log_bytes += upload_weight(upload);
    }
    int64_t least_bytes = LEAST_LOG_PARTS * (int64_t)etcd_part_bytes(upload->etcd);
    if (!publisher->images.attempt && publisher->statements->len == 0 &&
        publisher->log_bytes > MAX(publisher->image_bytes, least_bytes)) {
        publisher->log_bytes_in_image = publisher->log_bytes;
        begin_upload(&publisher->images, UPLOAD_IMAGE, replica_image(replica));
    }
    publisher->done(publisher->owner);
}

/* BEGIN, COMMIT and pragmas count as reading. */
static int record_statement(unsigned event, void *self, void *statement, void *unused) {
    struct publisher *publisher = self;
    if (sqlite3_stmt_readonly(statement))
        return 0;
    char *text = sqlite3_expanded_sql(statement);
    if (!text)
        g_error("out of memory");
    g_string_append(g_string_append(publisher->statements, text), ";\n");
    sqlite3_free(text);
    return 0;
}

struct publisher *publisher_new(const struct publisher_options *options) {
    struct publisher *publisher = g_new(struct publisher, 1);
    *publisher = (struct publisher){
        *options,
        g_string_new(NULL),
        {publisher, on_entry_done,
         .retry = evtimer_new(options->base, begin_attempt, &publisher->entries)},
        {publisher, on_image_done,
         .retry = evtimer_new(options->base, begin_attempt, &publisher->images)},
        .image_bytes = options->replica->head.image_bytes,
        .log_bytes = options->replica->head.log_bytes,
        .image_revision = term_election(options->term),
    };
    options->replica->is_own = true;
    sqlite3_trace_v2(options->replica->sql->db, SQLITE_TRACE_STMT, record_statement, publisher);
    return publisher;
}

static void uploader_clear(struct uploader *uploader) {
    background_abandon(uploader->background);
    g_clear_pointer(&uploader->attempt, attempt_unref);
    event_free(uploader->retry);
}

void publisher_free(struct publisher *publisher) {
    if (!publisher)
        return;
    struct replica *replica = publisher->options.replica;
    sqlite3_trace_v2(replica->sql->db, 0, NULL, NULL);
    /* It is kept, for the case that etcd has lost all, but no entry follows from it. */
    if (publisher->entries.attempt || publisher->statements->len > 0)
        replica->head = (struct position){0};
    uploader_clear(&publisher->entries);
    uploader_clear(&publisher->images);
    g_string_free(publisher->statements, TRUE);
    g_free(publisher);
}

void publisher_publish(struct publisher *publisher, void (*done)(void *owner), void *owner) {
    g_autoptr(GBytes) statements = g_string_free_to_bytes(publisher->statements);
    publisher->statements = g_string_new(NULL);
    publisher->done = done;
    publisher->owner = owner;
    if (publisher->options.needs_image)
        begin_upload(&publisher->entries, UPLOAD_FIRST_IMAGE,
                     replica_image(publisher->options.replica));
    else
        begin_upload(&publisher->entries, UPLOAD_ENTRY, g_bytes_ref(statements));
}
