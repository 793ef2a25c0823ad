#include "coordinator/logs/stream.h"

#include "coordinator/api/outcome.h"
#include "os/clock.h"

#define CHUNK_BYTES (128 << 10)

void follower_start(struct follower *follower, struct link *link, struct stream *stream,
                    const Wire__Follow *follow) {
    follower_stop(follower);
    job_log_flush(stream->log);
    *follower = (struct follower){
        .stream = stream,
        .link = link,
        .offset = follow->offset,
        .last_offset = follow->stops_at_present ? job_log_end(stream->log) : UINT64_MAX,
        .skips_log = follow->skips_log,
    };
    g_ptr_array_add(stream->followers, follower);
}

void follower_stop(struct follower *follower) {
    struct stream *stream = g_steal_pointer(&follower->stream);
    if (stream)
        g_ptr_array_remove(stream->followers, follower);
}

static void follower_finish(struct follower *follower) {
    Wire__JobEnd end = WIRE__JOB_END__INIT;
    Wire__Limit limit;
    if (follower->stream->job)
        outcome_describe(follower->stream->job, &end, &limit);
    link_send(follower->link, &end.base);
    follower_stop(follower);
}

static bool send_chunk(struct follower *follower) {
    uint8_t bytes[CHUNK_BYTES];
    if (follower->skips_log || follower->offset >= follower->last_offset)
        return false;
    size_t count = job_log_read(follower->stream->log, &follower->offset, bytes,
                                MIN(sizeof bytes, follower->last_offset - follower->offset));
    if (count == 0)
        return false;
    Wire__LogChunk chunk = WIRE__LOG_CHUNK__INIT;
    chunk.offset = follower->offset;
    chunk.bytes = (ProtobufCBinaryData){count, bytes};
    link_send(follower->link, &chunk.base);
    follower->offset += count;
    return true;
}

void follower_feed(struct follower *follower) {
    const struct stream *stream = follower->stream;
    if (!stream || evbuffer_get_length(link_outgoing(follower->link)) > 0)
        return;
    if (stream->has_ended)
        job_log_flush(stream->log);
    if (!send_chunk(follower) && (stream->has_ended || follower->offset >= follower->last_offset))
        follower_finish(follower);
}

static void on_flush(evutil_socket_t fd, short what, void *self) {
    struct stream *stream = self;
    job_log_flush(stream->log);
    for (guint i = stream->followers->len; i-- > 0;)
        follower_feed(stream->followers->pdata[i]);
}

struct stream *stream_new(struct event_base *base, struct job_log *log, const struct job *job) {
    struct stream *stream = g_new(struct stream, 1);
    *stream = (struct stream){job, log, evtimer_new(base, on_flush, stream), g_ptr_array_new()};
    return stream;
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
    event_free(stream->flush);
    job_log_free(stream->log);
    g_free(stream);
}

/* A timer fires after the loop has sent what is due, so no order waits for the disk. */
static void flush_soon(struct stream *stream) {
    timer_after(stream->flush, 0);
}

void stream_add(struct stream *stream, const ProtobufCMessage *body) {
    job_log_add(stream->log, body);
    flush_soon(stream);
}

void stream_end(struct stream *stream) {
    stream->has_ended = true;
    flush_soon(stream);
}
