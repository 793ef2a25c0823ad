/* Reads a job's log to its end, across lost links, and holds it to what the ranks printed. */
#include "proto/frame.h"
#include "proto/link.h"
#include "proto/version.h"
#include "tests/sim/seams/seams.h"

#define RETRY_MS SECOND_MS

struct follower {
    struct workload *workload;
    struct link *link;
    uint64_t term, offset;
    GByteArray *unread;
    int announced; /* The last generation that an event was about, or -1. */
    bool has_seen_end;
    bool was_sent_back; /* By a leader whose log differs. It may then see things twice. */
};

/* What an agent holds is lost with it, and a job's end waits only so long for a host. */
static bool may_have_lost_output(const struct trainer *trainer) {
    return world.head.has_lost_output || trainer->machine->troubled_until_ms >= trainer->spawned_ms;
}

/* A trainer's lines begin with its pid and their number. */
static void check_lines(const struct follower *follower, ProtobufCBinaryData lines) {
    const struct workload *workload = follower->workload;
    for (char *line = (char *)lines.data, *end = line + lines.len; line < end;
         line = (char *)memchr(line, '\n', end - line) + 1) {
        if (*line == '[' && memmem(line, end - line, "--startup-timeout", 17))
            tally("newcomer overdue");
        if (!g_ascii_isdigit(*line))
            continue;
        struct trainer *trainer = trainer_of((int)strtol(line, &line, 10));
        int number = (int)strtol(line, &line, 10);
        tally("line logged");
        REQUIRE(trainer->workload == workload, "%s is in the log of another job", trainer->name);
        if (number <= trainer->lines_logged && follower->was_sent_back)
            continue;
        REQUIRE(number > trainer->lines_logged, "line %d of %s is logged twice", number,
                trainer->name);
        REQUIRE(number == trainer->lines_logged + 1 || may_have_lost_output(trainer),
                "line %d of %s is missing from the log", number - 1, trainer->name);
        trainer->lines_logged = number;
    }
}

static void check_event(struct follower *follower, const Wire__Event *event) {
    static const char *const ends[] = {"succeeded", "failed", "cancelled", NULL};
    if (follower->workload->has_lost_state || follower->was_sent_back)
        return;
    if (g_strv_contains(ends, event->kind)) {
        REQUIRE(!follower->has_seen_end, "the end of job %u is logged twice", event->job_id);
        follower->has_seen_end = true;
    } else if (g_str_equal(event->kind, "started") || g_str_equal(event->kind, "reset")) {
        REQUIRE(event->generation > follower->announced, "generation %d of job %u is logged twice",
                event->generation, event->job_id);
        follower->announced = event->generation;
    }
}

static void take_chunk(struct follower *follower, const Wire__LogChunk *chunk) {
    if (world.standby_count > 0 && chunk->term != follower->term &&
        chunk->offset < follower->offset) {
        follower->was_sent_back = true;
        follower->offset = chunk->offset;
        g_byte_array_set_size(follower->unread, 0);
    }
    follower->term = chunk->term;
    REQUIRE(chunk->offset == follower->offset, "a log has a gap");
    follower->offset += chunk->bytes.len;
    GByteArray *unread = g_byte_array_append(follower->unread, chunk->bytes.data, chunk->bytes.len);
    size_t at = 0;
    while (unread->len - at >= FRAME_HEADER_BYTES &&
           unread->len - at - FRAME_HEADER_BYTES >= frame_body_length(unread->data + at)) {
        size_t length = frame_body_length(unread->data + at);
        g_autoptr(Wire__Message) entry =
            wire__message__unpack(NULL, length, unread->data + at + FRAME_HEADER_BYTES);
        if (entry->body_case == WIRE__MESSAGE__BODY_OUTPUT)
            check_lines(follower, entry->output->lines);
        else
            check_event(follower, entry->event);
        at += FRAME_HEADER_BYTES + length;
    }
    g_byte_array_remove_range(unread, 0, at);
}

static void hang_up(void *self) {
    g_clear_pointer(&((struct follower *)self)->link, link_free);
}

static void on_end(enum link_end end, const char *why, void *self);

static void on_message(const Wire__Message *message, void *self) {
    struct follower *follower = self;
    struct workload *workload = follower->workload;
    if (message->body_case == WIRE__MESSAGE__BODY_REPLY) {
        REQUIRE(!*message->reply->error || workload->has_lost_state,
                "workload %u was acknowledged, and is lost", workload->number);
        if (*message->reply->error)
            on_end(LINK_END_BROKEN, message->reply->error, follower);
    } else if (message->body_case == WIRE__MESSAGE__BODY_LOG_CHUNK) {
        take_chunk(follower, message->log_chunk);
    } else if (message->body_case == WIRE__MESSAGE__BODY_JOB_END) {
        FOR_EACH (struct trainer, trainer, world.trainers)
            REQUIRE(trainer->workload != workload || may_have_lost_output(trainer) ||
                        trainer->lines_logged == trainer->lines_printed,
                    "line %d of %s is missing from the log", trainer->lines_printed, trainer->name);
        check_outcome(workload, message->job_end);
        workload->is_done = true;
        hang_up(follower);
    }
}

static void on_ready(void *self) {
    struct follower *follower = self;
    Wire__Follow follow = WIRE__FOLLOW__INIT;
    follow.job = follower->workload->key;
    follow.offset = follower->offset;
    follow.term = world.standby_count > 0 ? follower->term : 0;
    version_write_request(link_outgoing(follower->link), &follow.base);
}

static void dial(void *self);

static void on_end(enum link_end end, const char *why, void *self) {
    hang_up(self);
    if (!((struct follower *)self)->workload->is_done)
        call_after(RETRY_MS, dial, self);
}

static void dial(void *self) {
    static const struct link_handlers handlers = {on_ready, on_message, NULL, on_end};
    ((struct follower *)self)->link = link_dial(world.operator, NULL, NULL, &handlers, self);
}

void follower_begin(struct workload *workload) {
    struct follower *follower = engine_alloc(sizeof *follower);
    *follower = (struct follower){workload, .unread = g_byte_array_new(), .announced = -1};
    engine_defer((GDestroyNotify)g_byte_array_unref, follower->unread);
    engine_defer(hang_up, follower);
    dial(follower);
}
