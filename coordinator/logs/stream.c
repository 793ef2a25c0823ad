#include "coordinator/logs/stream.h"

#include "coordinator/api/outcome.h"

#define CHUNK_BYTES (128 << 10)

static void retry_gap_mark(const struct stream *stream) {
    if (job_log_unmarked_bytes(stream->log) > 0)
        job_log_flush(stream->log);
}

static void *begin_read(void *self) {
    const struct follower *follower = self;
    return job_log_locate(follower->stream->log, follower->offset,
                          follower->skips_log ? 0 : CHUNK_BYTES);
}

/* A chunk that is empty tells of a gap all the same. */
static void send_piece(void *self, void *data) {
    struct follower *follower = self;
    struct log_piece *piece = data;
    uint64_t end = job_log_end(follower->stream->log);
    if (follower->seeks_present)
        follower->last_offset = end;
    follower->seeks_present = false;
    log_piece_limit(piece, MIN(end, follower->last_offset));
    if (!follower->skips_log && (piece->length > 0 || piece->offset != follower->offset)) {
        Wire__LogChunk chunk = WIRE__LOG_CHUNK__INIT;
        chunk.term = follower->term;
        chunk.offset = piece->offset;
        chunk.bytes = (ProtobufCBinaryData){piece->length, piece->bytes};
        link_send(follower->link, &chunk.base);
    }
    follower->offset = piece->offset + piece->length;
    follower_feed(follower);
}

void follower_start(struct follower *follower, struct link *link, struct stream *stream,
                    const Wire__Follow *follow, uint64_t term) {
    static const struct disk_task task = {begin_read, log_piece_read, send_piece, log_piece_free};
    follower_stop(follower);
    retry_gap_mark(stream);
    bool is_from_earlier_term = follow->term && follow->term != term;
    *follower = (struct follower){
        .stream = stream,
        .link = link,
        .read = disk_request_new(stream->disk, &task, follower),
        .term = term,
        .offset = MIN(follow->offset,
                      is_from_earlier_term ? stream->inherited_end : job_log_end(stream->log)),
        .last_offset = UINT64_MAX,
        .seeks_present = follow->stops_at_present,
        .skips_log = follow->skips_log,
    };
    if (follow->starts_near_end)
        follower->offset = job_log_near_end(stream->log, CHUNK_BYTES);
    g_ptr_array_add(stream->followers, follower);
}

void follower_stop(struct follower *follower) {
    struct stream *stream = g_steal_pointer(&follower->stream);
    g_clear_pointer(&follower->read, disk_request_free);
    if (stream)
        g_ptr_array_remove(stream->followers, follower);
}

static void follower_finish(struct follower *follower) {
    Wire__JobEnd end = WIRE__JOB_END__INIT;
    Wire__Limit limit;
    if (follower->stream->job)
        outcome_describe(follower->stream->job, &end, &limit);
    if (!follower->skips_log)
        end.unwritten_bytes = job_log_unmarked_bytes(follower->stream->log);
    link_send(follower->link, &end.base);
    follower_stop(follower);
}

void follower_feed(struct follower *follower) {
    const struct stream *stream = follower->stream;
    if (!stream || disk_request_is_pending(follower->read) ||
        evbuffer_get_length(link_outgoing(follower->link)) > 0)
        return;
    uint64_t end = job_log_end(stream->log);
    if (follower->skips_log)
        follower->offset = end;
    if (follower->seeks_present || follower->offset < MIN(end, follower->last_offset))
        disk_request_post(follower->read);
    else if (follower->offset >= follower->last_offset ||
             (stream->has_ended && !job_log_is_writing(stream->log)))
        follower_finish(follower);
}

static void feed_followers(void *self) {
    const struct stream *stream = self;
    for (guint i = stream->followers->len; i-- > 0;)
        follower_feed(stream->followers->pdata[i]);
}

struct stream *stream_new(struct disk_queue *disk, struct job_log *log, const struct job *job) {
    struct stream *stream = g_new(struct stream, 1);
    *stream = (struct stream){job, log, disk, g_ptr_array_new(), job_log_end(log)};
    job_log_observe(log, feed_followers, stream);
    return stream;
}

void stream_recover(struct stream *stream, void (*visit)(const Wire__Message *entry, void *context),
                    void *context) {
    job_log_recover(stream->log, visit, context);
    stream->inherited_end = job_log_end(stream->log);
}

void stream_free(struct stream *stream) {
    Wire__Refusal refusal = WIRE__REFUSAL__INIT;
    refusal.reason = "the job has left the coordinator's history";
    while (stream->followers->len > 0) {
        struct follower *follower = stream->followers->pdata[0];
        link_send(follower->link, &refusal.base);
        follower->is_refused = true;
        follower_stop(follower);
    }
    g_ptr_array_unref(stream->followers);
    job_log_free(stream->log);
    g_free(stream);
}

void stream_add(struct stream *stream, const ProtobufCMessage *body) {
    job_log_add(stream->log, body);
}

void stream_end(struct stream *stream) {
    stream->has_ended = true;
    retry_gap_mark(stream);
    feed_followers(stream);
}
