#include "coordinator/logs/log_feed.h"

#include "common/each.h"
#include "coordinator/code/store.h"
#include "coordinator/logs/job_records.h"
#include "coordinator/logs/log_file.h"
#include "os/clock.h"
#include "os/files.h"

#define MESSAGE_FILES 256
#define MESSAGE_BYTES (1 << 20)
#define LEAST_PAUSE_MS 20
#define FILES_PER_PAUSE_MS 100
#define IDLE_MESSAGE_MS SECOND_MS
#define SILENCE_MS (10 * SECOND_MS)

struct file {
    char *path; /* From the state directory. */
    int64_t copied, size;
    uint32_t checksum; /* Of what the standby had, */
    bool is_unchecked; /* which may differ from ours. */
    uint64_t scan;     /* The last that found it. Any other is to be removed. */
    uint64_t receipt;  /* The one that follows its latest piece. */
};

struct log_feed {
    const struct pool *pool;
    struct link *link;
    GHashTable *files; /* By path. */
    GQueue due;        /* Of those, from the last scan. */
    uint64_t scans, changes_seen, receipts;
    int64_t posted_ms, scanned_ms; /* Unix times. */
    int64_t sent_ms;
    struct disk_request *read;
    struct event *timer, *silence;
    void (*on_silence)(void *context);
    void *context;
    bool awaits_receipt, is_finishing, scan_is_last, has_sent_last;
};

struct piece {
    Wire__LogFile said;
    char *whole_path;
    bool is_unchecked;
    size_t length;
};

static void file_free(void *self) {
    g_free(((struct file *)self)->path);
    g_free(self);
}

static struct file *obtain_file(struct log_feed *feed, const char *path) {
    struct file *file = g_hash_table_lookup(feed->files, path);
    if (!file) {
        file = g_memdup2(&(struct file){g_strdup(path)}, sizeof *file);
        g_hash_table_insert(feed->files, file->path, file);
    }
    return file;
}

static void note_file(struct log_feed *feed, const char *path, int64_t size) {
    struct file *file = obtain_file(feed, path);
    file->scan = feed->scans;
    file->size = size;
    if (file->copied > file->size) {
        file->copied = 0;
        file->is_unchecked = false;
    }
    if (file->is_unchecked || file->copied < file->size)
        g_queue_push_tail(&feed->due, file);
}

static void note_segment(struct log_feed *feed, const struct segment *segment) {
    g_autofree char *path = job_log_segment_path(segment);
    note_file(feed, log_file_name(path), segment->size);
}

static void note_archive(void *name, void *value, void *feed) {
    const struct archive *archive = value;
    g_autofree char *path = g_strconcat(CODE_PREFIX, name, NULL);
    if (archive_is_written(archive))
        note_file(feed, path, archive->size);
}

static void scan(struct log_feed *feed) {
    const struct state_space *space = feed->pool->records->space;
    feed->scanned_ms = feed->posted_ms;
    if (feed->scans > 0 && feed->changes_seen == space->changes)
        return;
    feed->changes_seen = space->changes;
    feed->scans++;
    for (int kind = LOG_KINDS - 1; kind >= 0; kind--)
        for (const GList *at = space->by_age[kind].head; at; at = at->next)
            note_segment(feed, at->data);
    g_hash_table_foreach(feed->pool->code->archives, note_archive, feed);
    GHashTableIter all;
    g_hash_table_iter_init(&all, feed->files);
    for (struct file *file; g_hash_table_iter_next(&all, NULL, (void **)&file);)
        if (file->scan != feed->scans)
            g_queue_push_head(&feed->due, file);
}

static void piece_free(void *self) {
    struct piece *piece = self;
    g_free(piece->said.path);
    g_free(piece->said.bytes.data);
    g_free(piece->whole_path);
    g_free(piece);
}

/* Writes that were posted before this have begun, and are done before its reading. */
static void *begin_read(void *self) {
    struct log_feed *feed = self;
    if (!feed->due.head)
        scan(feed);
    GPtrArray *pieces = g_ptr_array_new_with_free_func(piece_free);
    size_t room = MESSAGE_BYTES;
    for (GList *at = feed->due.head; at && room > 0 && pieces->len < MESSAGE_FILES; at = at->next) {
        const struct file *file = at->data;
        struct piece *piece = g_new(struct piece, 1);
        *piece = (struct piece){WIRE__LOG_FILE__INIT,
                                g_build_filename(feed->pool->records->space->dir, file->path, NULL),
                                file->is_unchecked};
        piece->said.path = g_strdup(file->path);
        piece->said.size = file->copied;
        piece->said.checksum = file->checksum;
        piece->said.is_removed = file->scan != feed->scans;
        if (!piece->said.is_removed)
            room -= piece->length = MIN(room, (size_t)(file->size - file->copied));
        g_ptr_array_add(pieces, piece);
    }
    return pieces;
}

static void read_pieces(void *self) {
    FOR_EACH (struct piece, piece, (GPtrArray *)self) {
        Wire__LogFile *said = &piece->said;
        if (said->is_removed)
            continue;
        if (piece->is_unchecked &&
            log_file_checksum(piece->whole_path, (int64_t)said->size) != said->checksum)
            said->size = 0;
        said->bytes.data = g_malloc(piece->length);
        int64_t count =
            file_read_at(piece->whole_path, (int64_t)said->size, said->bytes.data, piece->length);
        said->bytes.len = MAX(count, 0);
    }
}

/* A file that falls short has been removed meanwhile, or could not be written. */
static void note_sent(struct log_feed *feed, const struct piece *piece) {
    struct file *file = g_hash_table_lookup(feed->files, piece->said.path);
    file->is_unchecked = false;
    file->receipt = feed->receipts + 1;
    file->copied = (int64_t)(piece->said.size + piece->said.bytes.len);
    if (piece->said.is_removed || file->copied >= file->size ||
        piece->said.bytes.len < piece->length)
        g_queue_remove(&feed->due, file);
    if (piece->said.is_removed)
        g_hash_table_remove(feed->files, file->path);
}

static void send_pieces(void *self, void *data) {
    struct log_feed *feed = self;
    const GPtrArray *pieces = data;
    Wire__LogFile *files[MESSAGE_FILES];
    Wire__LogCopy copy = WIRE__LOG_COPY__INIT;
    copy.files = files;
    FOR_EACH (struct piece, piece, pieces) {
        files[copy.n_files++] = &piece->said;
        note_sent(feed, piece);
    }
    if (!feed->due.head) {
        copy.whole_until = feed->scanned_ms;
        copy.is_last = feed->has_sent_last = feed->scan_is_last;
    }
    link_send(feed->link, &copy.base);
    feed->awaits_receipt = true;
    feed->sent_ms = clock_now_ms();
    timer_after(feed->silence, SILENCE_MS);
}

static void tell_of_silence(evutil_socket_t fd, short what, void *self) {
    const struct log_feed *feed = self;
    feed->on_silence(feed->context);
}

static void send_next(evutil_socket_t fd, short what, void *self) {
    struct log_feed *feed = self;
    if (feed->awaits_receipt || feed->has_sent_last || disk_request_is_pending(feed->read))
        return;
    if (!feed->due.head && !feed->is_finishing &&
        feed->changes_seen == feed->pool->records->space->changes &&
        clock_now_ms() < feed->sent_ms + IDLE_MESSAGE_MS) {
        timer_after(feed->timer, LEAST_PAUSE_MS);
        return;
    }
    if (!feed->due.head)
        feed->scan_is_last = feed->is_finishing;
    feed->posted_ms = clock_read_ms(CLOCK_REALTIME);
    disk_request_post(feed->read);
}

struct log_feed *log_feed_new(const struct pool *pool, struct link *link,
                              const Wire__CopyLogs *request, void (*on_silence)(void *context),
                              void *context) {
    static const struct disk_task task = {begin_read, read_pieces, send_pieces,
                                          (GDestroyNotify)g_ptr_array_unref};
    struct log_feed *feed = g_new(struct log_feed, 1);
    *feed = (struct log_feed){
        pool,
        link,
        g_hash_table_new_full(g_str_hash, g_str_equal, NULL, file_free),
        .sent_ms = clock_now_ms() - IDLE_MESSAGE_MS,
        .read = disk_request_new(pool->records->disk, &task, feed),
        .timer = evtimer_new(pool->base, send_next, feed),
        .silence = evtimer_new(pool->base, tell_of_silence, feed),
        .on_silence = on_silence,
        .context = context,
    };
    for (size_t i = 0; i < request->n_files; i++) {
        struct file *file = obtain_file(feed, request->files[i]->path);
        file->copied = (int64_t)MIN(request->files[i]->size, INT64_MAX);
        file->checksum = request->files[i]->checksum;
        file->is_unchecked = true;
    }
    send_next(-1, 0, feed);
    return feed;
}

void log_feed_free(struct log_feed *feed) {
    if (!feed)
        return;
    disk_request_free(feed->read);
    event_free(feed->timer);
    event_free(feed->silence);
    g_queue_clear(&feed->due);
    g_hash_table_unref(feed->files);
    g_free(feed);
}

void log_feed_take_receipt(struct log_feed *feed) {
    feed->awaits_receipt = false;
    feed->receipts++;
    evtimer_del(feed->silence);
    int64_t pause_ms = LEAST_PAUSE_MS + g_hash_table_size(feed->files) / FILES_PER_PAUSE_MS;
    timer_after(feed->timer, feed->due.head || feed->is_finishing ? 0 : pause_ms);
}

bool log_feed_has_copied(const struct log_feed *feed, const char *path) {
    const struct file *file = g_hash_table_lookup(feed->files, path);
    return file && file->scan == feed->scans && !file->is_unchecked && file->copied == file->size &&
           file->receipt <= feed->receipts;
}

void log_feed_finish(struct log_feed *feed) {
    feed->is_finishing = true;
    send_next(-1, 0, feed);
}

bool log_feed_is_over(const struct log_feed *feed) {
    return feed->has_sent_last && !feed->awaits_receipt;
}
