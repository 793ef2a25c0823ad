#include "coordinator/logs/job_log.h"

#include <inttypes.h>

#include "os/clock.h"
#include "os/files.h"
#include "os/log.h"
#include "proto/inbox.h"

#define SEGMENT_BYTES (64 << 20)
#define SEGMENTS_KEPT 4

struct job_log {
    char *stem;
    /* Segment i runs from bounds[i] to bounds[i + 1]. */
    uint64_t bounds[SEGMENTS_KEPT + 1];
    int segments;
    struct evbuffer *unwritten;
    size_t dropped_bytes;
    int drop_cause;
    struct log_throttle *complaints;
};

void job_log_free(struct job_log *log) {
    if (!log)
        return;
    job_log_flush(log);
    evbuffer_free(log->unwritten);
    g_free(log->stem);
    g_free(log);
}

void job_log_add(struct job_log *log, const ProtobufCMessage *body) {
    message_write(log->unwritten, body);
}

uint64_t job_log_end(const struct job_log *log) {
    return log->bounds[log->segments];
}

static char *segment_path(const struct job_log *log, int segment) {
    return g_strdup_printf("%s.%" PRIu64, log->stem, log->bounds[segment]);
}

static void begin_segment(struct job_log *log) {
    if (log->segments == SEGMENTS_KEPT) {
        g_autofree char *oldest = segment_path(log, 0);
        file_remove(oldest);
        memmove(log->bounds, log->bounds + 1, SEGMENTS_KEPT * sizeof *log->bounds);
        log->segments--;
    }
    log->bounds[log->segments + 1] = log->bounds[log->segments];
    log->segments++;
}

static int compare_offsets(const void *a, const void *b) {
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

struct job_log *job_log_new(const char *dir, const char *name, struct log_throttle *complaints) {
    struct job_log *log = g_new(struct job_log, 1);
    *log = (struct job_log){g_build_filename(dir, name, NULL), .segments = 1,
                            .unwritten = evbuffer_new(), .complaints = complaints};
    g_autoptr(GArray) offsets = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    g_auto(GStrv) files = NULL;
    if (folder_list(dir, &files) < 0)
        return log;
    size_t length = strlen(name);
    guint64 offset = 0;
    for (char **file = files; *file; file++)
        if (g_str_has_prefix(*file, name) && (*file)[length] == '.' &&
            g_ascii_string_to_unsigned(*file + length + 1, 10, 0, G_MAXINT64, &offset, NULL))
            g_array_append_val(offsets, offset);
    if (offsets->len == 0)
        return log;
    g_array_sort(offsets, compare_offsets);
    log->segments = MIN((int)offsets->len, SEGMENTS_KEPT);
    memcpy(log->bounds, &g_array_index(offsets, uint64_t, offsets->len - log->segments),
           log->segments * sizeof *log->bounds);
    g_autofree char *last = segment_path(log, log->segments - 1);
    int64_t size = file_size(last);
    log->bounds[log->segments] = log->bounds[log->segments - 1] + MAX(size, 0);
    return log;
}

struct recovery {
    void (*visit)(const Wire__Message *entry, void *context);
    void *context;
    int64_t whole_bytes;
};

static bool recover_entry(const void *entry, size_t frame_bytes, void *self) {
    struct recovery *recovery = self;
    recovery->whole_bytes += (int64_t)frame_bytes;
    if (recovery->visit)
        recovery->visit(entry, recovery->context);
    return true;
}

void job_log_recover(struct job_log *log, void (*visit)(const Wire__Message *entry, void *context),
                     void *context) {
    g_autofree char *path = segment_path(log, log->segments - 1);
    struct recovery recovery = {visit, context};
    struct inbox inbox = {0};
    uint8_t bytes[65536];
    for (int64_t at = 0, count; (count = file_read_at(path, at, bytes, sizeof bytes)) > 0;
         at += count)
        if (inbox_take(&inbox, &wire__message__descriptor, bytes, count, MESSAGE_MAX_BYTES,
                       recover_entry, &recovery) < 0)
            break;
    inbox_clear(&inbox);
    if (file_truncate(path, recovery.whole_bytes) == 0)
        log->bounds[log->segments] = log->bounds[log->segments - 1] + recovery.whole_bytes;
}

/* All or nothing, so that a segment holds only whole frames. */
static int append(struct job_log *log, struct evbuffer *frames) {
    if (job_log_end(log) - log->bounds[log->segments - 1] >= SEGMENT_BYTES)
        begin_segment(log);
    off_t size = (off_t)(job_log_end(log) - log->bounds[log->segments - 1]);
    size_t length = evbuffer_get_length(frames);
    g_autofree char *path = segment_path(log, log->segments - 1);
    int r = file_write_at(path, size, frames);
    if (r == 0)
        log->bounds[log->segments] += length;
    return r;
}

static int mark_gap(struct job_log *log) {
    g_autofree char *text = g_strdup_printf(
        "%zu bytes of output were dropped: the coordinator could not write them: %s",
        log->dropped_bytes, g_strerror(log->drop_cause));
    Wire__Event event = WIRE__EVENT__INIT;
    event.time = clock_read_ms(CLOCK_REALTIME);
    event.kind = "output_dropped";
    event.text = text;
    struct evbuffer *frame = evbuffer_new();
    message_write(frame, &event.base);
    int r = append(log, frame);
    evbuffer_free(frame);
    if (r == 0)
        log->dropped_bytes = 0;
    return r;
}

void job_log_flush(struct job_log *log) {
    size_t length = evbuffer_get_length(log->unwritten);
    int r = log->dropped_bytes > 0 ? mark_gap(log) : 0;
    if (r == 0 && length > 0)
        r = append(log, log->unwritten);
    if (r == 0)
        return;
    evbuffer_drain(log->unwritten, length);
    log->dropped_bytes += length;
    log->drop_cause = -r;
    log_throttled(log->complaints,
                  "cannot write to %s: %s; the job goes on, but its output is dropped", log->stem,
                  g_strerror(-r));
}

size_t job_log_read(const struct job_log *log, uint64_t *offset, uint8_t *out, size_t room) {
    for (int i = 0; i < log->segments; i++) {
        *offset = MAX(*offset, log->bounds[i]);
        if (*offset >= log->bounds[i + 1])
            continue;
        g_autofree char *path = segment_path(log, i);
        size_t wanted = MIN(room, log->bounds[i + 1] - *offset);
        int64_t count = file_read_at(path, (int64_t)(*offset - log->bounds[i]), out, wanted);
        if (count > 0)
            return count;
    }
    *offset = job_log_end(log);
    return 0;
}
