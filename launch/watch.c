#include "launch/watch.h"

#include <errno.h>
#include <signal.h>

#include "common/duration.h"
#include "launch/code/submit.h"
#include "launch/timeline.h"
#include "os/disk/size.h"
#include "os/log.h"
#include "proto/inbox.h"
#include "proto/redial.h"

#define FIRST_RETRY_MS 50
#define LONGEST_RETRY_MS (2 * SECOND_MS)

struct progress {
    uint64_t term, offset;
    struct inbox inbox;
    int cancels;
    bool stdout_is_closed;
    struct backoff backoff; /* Reset while connected. */
};

int watch_submit(struct watch *watch, Wire__JobSpec *spec, struct muster_error *err) {
    g_autoptr(Wire__Reply) reply = NULL;
    int r = code_submit(watch->client, spec, watch->code_fd, &reply, err);
    if (r < 0)
        return r;
    watch->job = reply->job;
    watch->id = reply->job_id;
    return 0;
}

int watch_find(struct watch *watch, const char *name, struct muster_error *err) {
    Wire__JobRequest find = WIRE__JOB_REQUEST__INIT;
    find.name = (char *)name;
    g_autoptr(Wire__Reply) reply = NULL;
    int r = client_ask(watch->client, &find.base, &reply, err);
    if (r < 0)
        return r;
    watch->job = reply->job;
    watch->id = reply->job_id;
    return 0;
}

void watch_catch_signals(const struct watch *watch) {
    client_catch_signal(watch->client, SIGINT);
    client_catch_signal(watch->client, SIGTERM);
    client_catch_signal(watch->client, SIGUSR1);
    client_catch_signal(watch->client, SIGUSR2);
    /* A closed terminal is a lost connection, which a job on a pool outlives. */
    if (watch->is_embedded)
        client_catch_signal(watch->client, SIGHUP);
}

/* Returns -EAGAIN, for the log to be asked for again, unless the request could not be made. */
static int act_on_signal(struct watch *watch, struct progress *progress, int signo,
                         struct muster_error *err) {
    Wire__JobRequest request = WIRE__JOB_REQUEST__INIT;
    request.job = watch->job;
    request.signal = signo;
    bool is_passed_on = signo == SIGUSR1 || signo == SIGUSR2;
    request.verb = is_passed_on              ? WIRE__JOB_REQUEST__VERB__SIGNAL
                   : progress->cancels++ > 0 ? WIRE__JOB_REQUEST__VERB__KILL
                                             : WIRE__JOB_REQUEST__VERB__CANCEL;
    client_disconnect(watch->client);
    int r = client_ask(watch->client, &request.base, NULL, err);
    if (r < 0 && !is_passed_on)
        return muster_error_prefix(err, -EIO, "job %u was not cancelled, and may be running still",
                                   watch->id);
    if (r < 0)
        log_line("%s", err->message);
    else if (signo == SIGINT && progress->cancels == 1)
        log_line("cancelling job %u; press Ctrl-C again to kill its ranks at once", watch->id);
    return -EAGAIN;
}

/* False once stdout is closed. */
static bool take_entry(const void *message, size_t frame_bytes, void *self) {
    const Wire__Message *entry = message;
    struct watch *watch = self;
    watch->offset += frame_bytes;
    if (watch->visit) {
        watch->visit(entry, watch->offset - frame_bytes, frame_bytes, watch->visit_context);
        return true;
    }
    json_auto_t *described = watch->timeline ? timeline_describe(entry, watch->id) : NULL;
    if (described)
        (watch->timeline_is_text ? timeline_write_text : timeline_write_json)(watch->timeline,
                                                                              described);
    if (watch->results && entry->body_case == WIRE__MESSAGE__BODY_OUTPUT) {
        g_autofree char *key =
            g_strdup_printf("%d:%d", entry->output->generation, entry->output->rank);
        json_object_set_new(watch->results, key, timeline_parse(entry->output->lines));
    }
    return watch->stream != WIRE__FOLLOW__STREAM__LOG || console_show(&watch->console, entry);
}

static void tell_of_gap(const struct watch *watch, uint64_t bytes) {
    console_flush();
    log_line(
        "some of the %s skipped here, because the coordinator no longer has %s of it; it "
        "removes the oldest beyond 256MiB, or to keep within its --max-state-size and its disk",
        watch->stream == WIRE__FOLLOW__STREAM__RESULTS ? "list of results is" : "log is",
        size_format((int64_t)bytes).text);
}

static int show_chunk(struct watch *watch, struct progress *progress, const Wire__LogChunk *chunk,
                      struct muster_error *err) {
    if (chunk->offset != progress->offset) {
        inbox_clear(&progress->inbox);
        watch->offset = chunk->offset;
    }
    if (chunk->offset > progress->offset && !watch->visit)
        tell_of_gap(watch, chunk->offset - progress->offset);
    progress->term = chunk->term;
    progress->offset = chunk->offset + chunk->bytes.len;
    if (inbox_take(&progress->inbox, &wire__message__descriptor, chunk->bytes.data,
                   chunk->bytes.len, MESSAGE_MAX_BYTES, take_entry, watch) < 0)
        return muster_error_set(err, -EIO, "the coordinator's log of job %u is damaged", watch->id);
    if (watch->timeline)
        fflush(watch->timeline);
    if (console_flush())
        return 0;
    progress->stdout_is_closed = true;
    if (!watch->owns_job)
        return muster_error_set(err, -EPIPE, "cannot write to stdout");
    log_line("cannot write to stdout, so job %u is being cancelled", watch->id);
    return act_on_signal(watch, progress, SIGPIPE, err);
}

static int follow_once(struct watch *watch, struct progress *progress, struct muster_error *err) {
    Wire__Follow follow = WIRE__FOLLOW__INIT;
    follow.job = watch->job;
    follow.stream = watch->stream;
    follow.term = progress->term;
    follow.offset = progress->offset;
    follow.skips_log = watch->skips_log || progress->stdout_is_closed;
    follow.stops_at_present = watch->stops_at_present;
    follow.starts_near_end = watch->starts_near_end;
    int r = client_ask(watch->client, &follow.base, NULL, err);
    if (r == 0 && progress->backoff.last_ms) {
        log_line("back in touch with the coordinator");
        backoff_reset(&progress->backoff);
    }
    while (r == 0) {
        g_autoptr(Wire__Message) message = NULL;
        if ((r = client_receive(watch->client, &message, err)) < 0)
            break;
        if (message->body_case == WIRE__MESSAGE__BODY_LOG_CHUNK)
            r = show_chunk(watch, progress, message->log_chunk, err);
        if (message->body_case != WIRE__MESSAGE__BODY_JOB_END)
            continue;
        if (message->job_end->unwritten_bytes > 0 && !watch->visit)
            log_line("%s of output were dropped here: the coordinator could not write them",
                     size_format((int64_t)message->job_end->unwritten_bytes).text);
        if (watch->console.shows_events && *message->job_end->detail)
            console_show_end(&watch->console, watch->id, message->job_end);
        return message->job_end->exit_code;
    }
    return r;
}

static void wait_to_redial(struct watch *watch, struct progress *progress, const char *why) {
    if (!progress->backoff.last_ms)
        log_line(watch->id ? "%s; job %u goes on, and this command keeps trying to reconnect"
                           : "%s; still trying to connect",
                 why, watch->id);
    client_sleep(watch->client, backoff_next_ms(&progress->backoff));
}

int watch_follow(struct watch *watch, struct muster_error *err) {
    struct progress progress = {.offset = watch->offset,
                                .backoff = {FIRST_RETRY_MS, LONGEST_RETRY_MS}};
    int r;
    do {
        int signo = client_take_signal(watch->client);
        r = signo ? act_on_signal(watch, &progress, signo, err)
                  : follow_once(watch, &progress, err);
        if ((r == -ECONNRESET || r == -ENOTCONN) && !watch->is_embedded &&
            !watch->stops_at_present) {
            wait_to_redial(watch, &progress, err->message);
            r = -EAGAIN;
        }
    } while (r == -EAGAIN || r == -EINTR);
    inbox_clear(&progress.inbox);
    return r;
}

int watch_summarize(const struct watch *watch, json_t **ret, struct muster_error *err) {
    json_auto_t *found = json_object();
    struct watch collector = {watch->client,    watch->job,
                              watch->id,        .stream = WIRE__FOLLOW__STREAM__RESULTS,
                              .results = found, .is_embedded = watch->is_embedded};
    g_autofree char *id = g_strdup_printf("%u", watch->id);
    json_auto_t *status = NULL;
    int r = watch_follow(&collector, err);
    if (r < 0 || (r = client_get_status(watch->client, id, &status, err)) < 0)
        return r;
    json_t *job = json_array_get(json_object_get(status, "jobs"), 0), *results = json_array();
    int generation = 0, world_size = 0;
    json_unpack(job, "{s:i, s:i}", "generation", &generation, "world_size", &world_size);
    for (int rank = 0; rank < world_size; rank++) {
        g_autofree char *key = g_strdup_printf("%d:%d", generation, rank);
        json_array_append(results, json_object_get(found, key) ?: json_null());
    }
    json_object_set_new(job, "results", results);
    *ret = json_incref(job);
    return 0;
}
