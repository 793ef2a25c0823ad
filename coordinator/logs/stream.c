#include "coordinator/logs/stream.h"

#define CHUNK_BYTES (128 << 10)

struct follower {
    struct session *session;
    struct stream *stream;
    uint64_t offset;
    uint64_t last_offset; /* At which to end though the job has not. */
    bool skips_log;
};

void follower_start(struct session *session, struct stream *stream, const Wire__Follow *follow) {
    follower_free(session->follower);
    job_log_flush(stream->log);
    struct follower *follower = session->follower = g_new(struct follower, 1);
    *follower = (struct follower){
        session,           stream,
        follow->offset,    follow->stops_at_present ? job_log_end(stream->log) : UINT64_MAX,
        follow->skips_log,
    };
    g_ptr_array_add(stream->followers, follower);
}

void follower_free(struct follower *follower) {
    if (!follower)
        return;
    follower->session->follower = NULL;
    g_ptr_array_remove(follower->stream->followers, follower);
    g_free(follower);
}

void stream_describe_end(const struct job *job, Wire__JobEnd *end) {
    const struct failure *failure = &job->last_failure;
    end->exit_code = job->exit_code;
    end->state = (char *)job_state_name(job);
    end->detail = empty_if_null(job->phase == PHASE_DONE ? job->outcome_detail : NULL);
    if (job->outcome == OUTCOME_FAILED && failure->rank >= 0 &&
        failure->generation == job->generation.number)
        end->last_words = empty_if_null(failure->message);
}

static void follower_finish(struct follower *follower) {
    Wire__JobEnd end = WIRE__JOB_END__INIT;
    if (follower->stream->job)
        stream_describe_end(follower->stream->job, &end);
    link_send(follower->session->link, &end.base);
    follower_free(follower);
}

static bool send_chunk(struct follower *follower) {
    static uint8_t bytes[CHUNK_BYTES];
    if (follower->skips_log || follower->offset >= follower->last_offset)
        return false;
    size_t count = job_log_read(follower->stream->log, &follower->offset, bytes,
                                MIN(sizeof bytes, follower->last_offset - follower->offset));
    if (count == 0)
        return false;
    Wire__LogChunk chunk = WIRE__LOG_CHUNK__INIT;
    chunk.offset = follower->offset;
    chunk.bytes = (ProtobufCBinaryData){count, bytes};
    link_send(follower->session->link, &chunk.base);
    follower->offset += count;
    return true;
}

void follower_feed(struct follower *follower) {
    const struct stream *stream = follower->stream;
    if (evbuffer_get_length(link_outgoing(follower->session->link)) > 0)
        return;
    bool is_done = stream->job && stream->job->phase == PHASE_DONE;
    if (is_done)
        job_log_flush(stream->log);
    if (!send_chunk(follower) && (is_done || follower->offset >= follower->last_offset))
        follower_finish(follower);
}

static void on_flush(evutil_socket_t fd, short what, void *self) {
    struct stream *stream = self;
    job_log_flush(stream->log);
    for (guint i = stream->followers->len; i-- > 0;)
        follower_feed(stream->followers->pdata[i]);
}

struct stream *stream_new(struct event_base *base, const char *dir, const char *name,
                          const struct job *job) {
    struct stream *stream = g_new(struct stream, 1);
    *stream = (struct stream){job, job_log_new(dir, name), evtimer_new(base, on_flush, stream),
                              g_ptr_array_new()};
    return stream;
}

void stream_free(struct stream *stream) {
    if (!stream)
        return;
    while (stream->followers->len > 0) {
        struct follower *follower = stream->followers->pdata[0];
        session_refuse(follower->session, "the job has left the coordinator's history");
        follower_free(follower);
    }
    g_ptr_array_unref(stream->followers);
    event_free(stream->flush);
    job_log_free(stream->log);
    g_free(stream);
}

void stream_add(struct stream *stream, const ProtobufCMessage *body) {
    job_log_add(stream->log, body);
    stream_publish(stream);
}

/* A timer fires after the loop has sent what is due, so no order waits for the disk. */
void stream_publish(struct stream *stream) {
    timer_after(stream->flush, 0);
}
