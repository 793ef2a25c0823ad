/* Sends a job's log to a command, from the files and at the reader's pace, and then its end. */
#include "coordinator/internal.h"

#define CHUNK_BYTES (128 << 10)

struct follower {
    struct session *session;
    struct record *record;
    uint64_t offset;
    uint64_t last_offset; /* At which to end though the job has not. */
    bool skips_log;
};

void follower_start(struct session *session, struct record *record, const Wire__Follow *follow) {
    follower_free(session->follower);
    job_log_flush(record->log);
    struct follower *follower = session->follower = g_new(struct follower, 1);
    *follower = (struct follower){
        session,           record,
        follow->offset,    follow->stops_at_present ? job_log_end(record->log) : UINT64_MAX,
        follow->skips_log,
    };
    g_ptr_array_add(record->followers, follower);
}

void follower_free(struct follower *follower) {
    if (!follower)
        return;
    follower->session->follower = NULL;
    g_ptr_array_remove(follower->record->followers, follower);
    g_free(follower);
}

void follower_finish(struct follower *follower) {
    const struct job *job = follower->record->job;
    if (!job) {
        session_refuse(follower->session, "the job has left the coordinator's history");
        follower_free(follower);
        return;
    }
    const struct failure *failure = &job->last_failure;
    Wire__JobEnd end = WIRE__JOB_END__INIT;
    end.exit_code = job->exit_code;
    end.state = (char *)job_state_name(job);
    end.detail = empty_if_null(job->outcome_detail);
    if (job->outcome == OUTCOME_FAILED && failure->rank >= 0 &&
        failure->generation == job->generation.number)
        end.last_words = empty_if_null(failure->message);
    link_send(follower->session->link, &end.base);
    follower_free(follower);
}

static bool send_chunk(struct follower *follower) {
    static uint8_t bytes[CHUNK_BYTES];
    if (follower->skips_log || follower->offset >= follower->last_offset)
        return false;
    size_t count = job_log_read(follower->record->log, &follower->offset, bytes,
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
    const struct record *record = follower->record;
    if (evbuffer_get_length(link_outgoing(follower->session->link)) > 0)
        return;
    bool is_done = record->job->phase == PHASE_DONE;
    if (is_done)
        job_log_flush(record->log);
    if (!send_chunk(follower) && (is_done || follower->offset >= follower->last_offset))
        follower_finish(follower);
}
