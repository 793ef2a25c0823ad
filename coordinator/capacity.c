/* How many callers, connections and hosts the coordinator takes. Room is always kept for short
 * commands and for agents that have ranks, so a full coordinator can still be run and heal. */
#include "coordinator/internal.h"
#include "os/listener.h"
#include "os/process.h"

/* The addresses of this many fit in the one message that a job's store gets. */
#define HOSTS_MAX 50000
#define HEADROOM_MIN 32
#define HEADROOM_MAX 256

/* A handshake takes three times the memory of a link. Beyond this many, callers are let in slowly,
 * but still let in, or a few that never finish would shut out the rest. */
#define HANDSHAKES_AT_ONCE 512
#define CROWDED_ACCEPT_MS 5
/* Beyond this many, the oldest get less time. */
#define HANDSHAKES_MAX 2048
#define CROWDED_HANDSHAKE_MS (2 * SECOND_MS)

struct capacity {
    struct coordinator *coordinator;
    GQueue handshakes; /* Sessions that have yet to prove the token, the oldest first. */
    unsigned handshakes_max;
    struct event *thinning;
    unsigned long long descriptors, lasting, lasting_max;
    struct log_throttle crowds, shortages, newcomers;
};

static void thin_out(evutil_socket_t fd, short what, void *self) {
    struct capacity *capacity = self;
    while (capacity->handshakes.length > capacity->handshakes_max) {
        struct session *oldest = capacity->handshakes.head->data;
        if (clock_now_ms() < oldest->accepted_ms + CROWDED_HANDSHAKE_MS) {
            timer_at(capacity->thinning, oldest->accepted_ms + CROWDED_HANDSHAKE_MS);
            return;
        }
        log_throttled(&capacity->crowds,
                      "hung up on %s: more than the limit of %u callers have yet to prove the "
                      "token, and it was the slowest",
                      link_peer_address(oldest->link).text, capacity->handshakes_max);
        session_free(oldest);
    }
}

struct capacity *capacity_new(struct coordinator *coordinator) {
    unsigned long long descriptors = descriptor_limit();
    unsigned long long headroom = CLAMP(descriptors / 16, HEADROOM_MIN, HEADROOM_MAX);
    struct capacity *capacity = g_new(struct capacity, 1);
    *capacity = (struct capacity){
        coordinator,
        .handshakes_max = MIN(descriptors / 4, HANDSHAKES_MAX),
        .thinning = evtimer_new(coordinator->base, thin_out, capacity),
        .descriptors = descriptors,
        .lasting_max = descriptors - MIN(headroom, descriptors / 2),
    };
    return capacity;
}

void capacity_free(struct capacity *capacity) {
    event_free(capacity->thinning);
    g_free(capacity);
}

void capacity_note_caller(struct session *session) {
    struct capacity *capacity = session->coordinator->capacity;
    session->accepted_ms = clock_now_ms();
    g_queue_push_tail(&capacity->handshakes, session);
    session->handshake = capacity->handshakes.tail;
    if (capacity->handshakes.length > MIN(HANDSHAKES_AT_ONCE, capacity->handshakes_max))
        listener_hold(session->coordinator->listener, CROWDED_ACCEPT_MS);
    if (capacity->handshakes.length > capacity->handshakes_max)
        timer_after(capacity->thinning, 0);
}

void capacity_end_handshake(struct session *session) {
    if (session->handshake)
        g_queue_delete_link(&session->coordinator->capacity->handshakes,
                            g_steal_pointer(&session->handshake));
}

void capacity_release(struct session *session) {
    capacity_end_handshake(session);
    session->coordinator->capacity->lasting -= session->is_lasting;
}

static bool keep(struct session *session, bool is_owed_room) {
    struct capacity *capacity = session->coordinator->capacity;
    if (session->is_lasting || is_owed_room || capacity->lasting < capacity->lasting_max) {
        capacity->lasting += !session->is_lasting;
        session->is_lasting = true;
        return true;
    }
    g_autofree char *reason = g_strdup_printf(
        "the coordinator has its limit of %llu agents and waiting commands; raise its limit of "
        "%llu descriptors (ulimit -n, or LimitNOFILE)",
        capacity->lasting_max, capacity->descriptors);
    log_throttled(&capacity->shortages, "turned %s away: %s", link_peer_address(session->link).text,
                  reason);
    Wire__Busy busy = WIRE__BUSY__INIT;
    busy.reason = reason;
    link_send(session->link, &busy.base);
    session->is_closing = true;
    return false;
}

static bool admits_agent(struct session *session, const Wire__Hello *hello) {
    const struct core *core = session->coordinator->core;
    const struct host *host = core_find_host(core, hello->name);
    if (host || g_tree_nnodes(core->hosts) < HOSTS_MAX)
        return keep(session, host && (host->allocations->len > 0 || host->link == LINK_UP));
    static const char reason[] = "the coordinator has its limit of " G_STRINGIFY(
        HOSTS_MAX) " hosts; 'muster forget HOST' removes one that is gone";
    log_throttled(&session->coordinator->capacity->newcomers, "refused %s: %s",
                  link_peer_address(session->link).text, reason);
    session_refuse(session, reason);
    return false;
}

static bool lasts(const struct core *core, const Wire__Follow *follow) {
    const struct job *job = core_find_job(core, follow->job);
    return !follow->stops_at_present && !(job && job->phase == PHASE_DONE);
}

bool capacity_admits(struct session *session, const Wire__Message *message) {
    if (message->body_case == WIRE__MESSAGE__BODY_HELLO)
        return admits_agent(session, message->hello);
    if (message->body_case == WIRE__MESSAGE__BODY_FOLLOW &&
        lasts(session->coordinator->core, message->follow))
        return keep(session, false);
    return true;
}
