#include "coordinator/logs/job_log.h"

#include <errno.h>
#include <inttypes.h>

#include "os/clock.h"
#include "os/files.h"
#include "os/log.h"
#include "proto/inbox.h"

#define LOG_MAX_BYTES (256 * MIB)
/* Agents wait for receipts, so only a stalled disk in a large pool brings this much together. */
#define UNWRITTEN_MAX_BYTES (256 * MIB)

struct job_log {
    struct state_space *space;
    enum log_kind kind;
    char *stem;
    GQueue segments; /* The oldest first, and at least one. The last includes a write under way. */
    uint64_t end;
    struct evbuffer *unwritten;
    struct disk_request *write;
    size_t dropped_bytes;
    int drop_cause;
    void (*on_written)(void *context);
    void *context;
};

struct write {
    char *path;
    int64_t position;
    struct evbuffer *frames;
    size_t entry_bytes, marked_bytes; /* What is dropped if it fails. */
    int result;
};

static struct segment *last_segment(const struct job_log *log) {
    return log->segments.tail->data;
}

static uint64_t segment_end(const struct segment *segment) {
    return segment->offset + segment->size;
}

static char *path_at(const struct job_log *log, uint64_t offset) {
    return g_strdup_printf("%s.%" PRIu64, log->stem, offset);
}

char *job_log_segment_path(const struct segment *segment) {
    return path_at(segment->log, segment->offset);
}

static struct segment *add_segment(struct job_log *log, uint64_t offset) {
    struct segment segment = {log, log->kind, offset};
    g_queue_push_tail(&log->segments, g_memdup2(&segment, sizeof segment));
    return last_segment(log);
}

static void forget_oldest(struct job_log *log) {
    g_autofree struct segment *oldest = g_queue_pop_head(&log->segments);
    state_space_resize(log->space, oldest, 0);
}

/* An empty file stands in for the last, so that readers know of the loss after a restart too. */
static void drop_oldest(struct job_log *log) {
    g_autofree char *path = path_at(log, job_log_start(log));
    g_autofree char *replacement = log->segments.length == 1 ? path_at(log, log->end) : NULL;
    disk_queue_remove(log->space->disk, path, replacement);
    forget_oldest(log);
    if (replacement)
        add_segment(log, log->end);
}

void job_log_drop_segment(struct segment *segment) {
    struct job_log *log = segment->log;
    while (log->segments.head->data != segment)
        drop_oldest(log);
    drop_oldest(log);
}

static void write_gap_mark(const struct job_log *log, struct evbuffer *frames) {
    g_autofree char *text = g_strdup_printf(
        "%zu bytes of output were dropped: the coordinator could not write them: %s",
        log->dropped_bytes, log->drop_cause ? g_strerror(log->drop_cause) : "its disk is too slow");
    Wire__Event event = WIRE__EVENT__INIT;
    event.time = clock_read_ms(CLOCK_REALTIME);
    event.kind = "output_dropped";
    event.text = text;
    message_write(frames, &event.base);
}

static struct segment *segment_to_write(struct job_log *log) {
    if (last_segment(log)->size < state_space_segment_bytes(log->space))
        return last_segment(log);
    add_segment(log, log->end);
    while (log->end - job_log_start(log) >= LOG_MAX_BYTES)
        drop_oldest(log);
    return last_segment(log);
}

static void *begin_write(void *self) {
    struct job_log *log = self;
    struct segment *segment = segment_to_write(log);
    struct write *write = g_new(struct write, 1);
    *write = (struct write){path_at(log, segment->offset), segment->size, evbuffer_new(),
                            evbuffer_get_length(log->unwritten), log->dropped_bytes};
    if (log->dropped_bytes > 0)
        write_gap_mark(log, write->frames);
    log->dropped_bytes = 0;
    log->space->unwritten_bytes -= (int64_t)write->entry_bytes;
    evbuffer_add_buffer(write->frames, log->unwritten);
    segment->is_being_written = true;
    state_space_resize(log->space, segment,
                       segment->size + (int64_t)evbuffer_get_length(write->frames));
    state_space_make_room(log->space);
    return write;
}

/* All or nothing, so that a segment holds only whole frames. */
static void write_frames(void *self) {
    struct write *write = self;
    g_autofree char *dir = write->position == 0 ? g_path_get_dirname(write->path) : NULL;
    int made = dir ? folder_make(dir) : 0;
    int written = file_write_at(write->path, write->position, write->frames);
    write->result = written == -ENOENT && made < 0 ? made : written;
}

static void end_write(void *self, void *data) {
    struct job_log *log = self;
    const struct write *write = data;
    struct segment *segment = last_segment(log);
    segment->is_being_written = false;
    if (write->result < 0) {
        state_space_resize(log->space, segment, write->position);
        log->dropped_bytes += write->entry_bytes + write->marked_bytes;
        log->drop_cause = -write->result;
        log_throttled(&log->space->write_failures,
                      "cannot write to %s: %s; the job goes on, but its output is dropped",
                      log->stem, g_strerror(log->drop_cause));
    }
    log->end = segment_end(segment);
    state_space_make_room(log->space);
    if (log->on_written)
        log->on_written(log->context);
}

static void write_free(void *self) {
    struct write *write = self;
    evbuffer_free(write->frames);
    g_free(write->path);
    g_free(write);
}

static int compare_offsets(const void *a, const void *b) {
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

static void find_segments(struct job_log *log, const char *name, char *const *files) {
    g_autoptr(GArray) offsets = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    size_t length = strlen(name);
    guint64 offset = 0;
    for (; *files; files++)
        if (g_str_has_prefix(*files, name) && (*files)[length] == '.' &&
            g_ascii_string_to_unsigned(*files + length + 1, 10, 0, G_MAXINT64, &offset, NULL))
            g_array_append_val(offsets, offset);
    g_array_sort(offsets, compare_offsets);
    for (guint i = 0; i < offsets->len; i++) {
        const uint64_t *at = &g_array_index(offsets, uint64_t, i);
        g_autofree char *path = path_at(log, *at);
        int64_t size = i + 1 < offsets->len ? (int64_t)(at[1] - at[0]) : file_size(path);
        state_space_resize(log->space, add_segment(log, *at), MAX(size, 0));
    }
}

struct job_log *job_log_new(struct state_space *space, enum log_kind kind, const char *dir,
                            const char *name, char *const *files) {
    static const struct disk_task task = {begin_write, write_frames, end_write, write_free};
    struct job_log *log = g_new(struct job_log, 1);
    *log = (struct job_log){space, kind, g_build_filename(dir, name, NULL),
                            .unwritten = evbuffer_new(),
                            .write = disk_request_new(space->disk, &task, log)};
    if (files)
        find_segments(log, name, files);
    if (log->segments.length == 0)
        add_segment(log, 0);
    log->end = segment_end(last_segment(log));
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
    struct segment *last = last_segment(log);
    if (last->size == 0)
        return;
    g_autofree char *path = path_at(log, last->offset);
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
        state_space_resize(log->space, last, recovery.whole_bytes);
    log->end = segment_end(last);
}

static size_t discard_unwritten(struct job_log *log) {
    size_t length = evbuffer_get_length(log->unwritten);
    evbuffer_drain(log->unwritten, length);
    log->space->unwritten_bytes -= (int64_t)length;
    return length;
}

void job_log_free(struct job_log *log) {
    if (!log)
        return;
    disk_request_free(log->write);
    while (log->segments.length > 0)
        forget_oldest(log);
    discard_unwritten(log);
    evbuffer_free(log->unwritten);
    g_free(log->stem);
    g_free(log);
}

void job_log_observe(struct job_log *log, void (*on_written)(void *context), void *context) {
    log->on_written = on_written;
    log->context = context;
}

void job_log_add(struct job_log *log, const ProtobufCMessage *body) {
    if (log->space->unwritten_bytes > UNWRITTEN_MAX_BYTES && log->kind != LOG_OF_RESULTS) {
        log->dropped_bytes += discard_unwritten(log);
        log->drop_cause = 0;
    }
    size_t before = evbuffer_get_length(log->unwritten);
    message_write(log->unwritten, body);
    log->space->unwritten_bytes += (int64_t)(evbuffer_get_length(log->unwritten) - before);
    disk_request_post(log->write);
}

void job_log_flush(struct job_log *log) {
    disk_request_post(log->write);
}

size_t job_log_unmarked_bytes(const struct job_log *log) {
    return log->dropped_bytes;
}

bool job_log_is_writing(const struct job_log *log) {
    return disk_request_is_pending(log->write);
}

uint64_t job_log_start(const struct job_log *log) {
    return ((const struct segment *)log->segments.head->data)->offset;
}

uint64_t job_log_end(const struct job_log *log) {
    return log->end;
}

uint64_t job_log_near_end(const struct job_log *log, uint64_t bytes) {
    const GList *at = log->segments.tail;
    while (at->prev && ((const struct segment *)at->data)->offset + bytes > log->end)
        at = at->prev;
    return ((const struct segment *)at->data)->offset;
}

uint64_t job_log_file_start(const struct job_log *log, uint64_t offset) {
    for (const GList *at = log->segments.tail; at; at = at->prev)
        if (((const struct segment *)at->data)->offset <= offset)
            return ((const struct segment *)at->data)->offset;
    return offset;
}

struct log_piece *job_log_locate(const struct job_log *log, uint64_t offset, size_t room) {
    offset = CLAMP(offset, job_log_start(log), segment_end(last_segment(log)));
    struct log_piece *piece = log_piece_new(offset);
    piece->log_end = segment_end(last_segment(log));
    for (const GList *at = log->segments.head; at && room > 0; at = at->next) {
        const struct segment *segment = at->data;
        if (offset >= segment_end(segment))
            continue;
        size_t length = MIN(room, segment_end(segment) - offset);
        log_piece_add_part(piece, path_at(log, segment->offset),
                           (int64_t)(offset - segment->offset), length);
        piece->last_file_end = segment_end(segment);
        offset += length;
        room -= length;
    }
    return piece;
}

struct log_piece *job_log_locate_tail(const struct job_log *log, size_t room) {
    uint64_t end = segment_end(last_segment(log));
    return job_log_locate(log, end - MIN(end, room), room);
}
