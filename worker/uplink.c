#include "worker/uplink.h"

#include "os/clock.h"
#include "os/log.h"

#define FIRST_RETRY_MS 20
#define LONGEST_RETRY_MS (5 * SECOND_MS)
/* Until a welcome says otherwise. */
#define DEFAULT_TIMEOUT_MS (10 * SECOND_MS)
#define BEATS_PER_TIMEOUT 4

struct uplink {
    struct event_base *base;
    struct endpoint coordinator;
    struct link_key *key;
    const struct uplink_observer *observer;
    void *context;

    struct link *link;
    bool is_ready, is_welcomed, was_ever_welcomed, has_said_farewell;
    bool may_fold_ranks;
    char **started_gpus; /* Those of the last start. */
    struct event *redial, *beat;
    int unanswered_beats;
    bool may_defer_beat; /* The next has not been put off for a report yet. */
    bool may_skip_echo;  /* The last asked for one, and the lease is long. */
    int64_t retry_ms, timeout_ms, lease_ms;
    int64_t cut_ms; /* Older stamps renew no lease. */
    struct log_throttle complaints;
};

static void hang_up(struct uplink *uplink) {
    g_clear_pointer(&uplink->link, link_free);
    evtimer_del(uplink->beat);
    uplink->is_ready = uplink->is_welcomed = uplink->may_fold_ranks = false;
    uplink->observer->on_down(uplink->context);
}

static void dial_again(struct uplink *uplink, const char *why) {
    if (uplink->has_said_farewell) {
        hang_up(uplink);
        return;
    }
    if (uplink->is_welcomed)
        log_line("lost the coordinator: %s; dialling again", why);
    else
        log_throttled(&uplink->complaints, "%s; still dialling", why);
    hang_up(uplink);
    /* The jitter spreads out a whole pool that lost its coordinator at one moment. */
    timer_after(uplink->redial,
                (int64_t)((double)uplink->retry_ms * g_random_double_range(0.5, 1)));
    uplink->retry_ms = MIN(uplink->retry_ms * 2, MIN(LONGEST_RETRY_MS, uplink->timeout_ms / 2));
}

/* An agent that once worked may have ranks, and the mistake may be the coordinator's to mend. */
static void take_refusal(struct uplink *uplink, const char *why) {
    if (uplink->was_ever_welcomed) {
        dial_again(uplink, why);
        return;
    }
    hang_up(uplink);
    uplink->observer->on_rejected(why, uplink->context);
}

static void send_beat(struct uplink *uplink, bool needs_echo) {
    Wire__Heartbeat beat = WIRE__HEARTBEAT__INIT;
    beat.stamp = clock_now_ms();
    beat.needs_no_echo = !needs_echo;
    uplink_send(uplink, &beat.base);
}

static void renew_lease(struct uplink *uplink, int64_t stamp_ms) {
    if (stamp_ms >= uplink->cut_ms)
        uplink->observer->on_lease_renewed(stamp_ms + uplink->lease_ms, uplink->context);
}

void uplink_cut_lease(struct uplink *uplink, int64_t end_ms) {
    uplink->cut_ms = clock_now_ms();
    uplink->observer->on_lease_renewed(end_ms, uplink->context);
    send_beat(uplink, true);
}

/* Beats are counted rather than time, so that a stall of our own is not held against the link.
 * Echoes are much of the cost of an idle pool, and a long lease needs only every second one. */
static void on_beat_due(evutil_socket_t fd, short what, void *self) {
    struct uplink *uplink = self;
    bool needs_echo = !uplink->may_skip_echo || uplink->unanswered_beats > 0;
    if (needs_echo && uplink->unanswered_beats++ >= BEATS_PER_TIMEOUT) {
        dial_again(uplink, "it has stopped answering");
        return;
    }
    send_beat(uplink, needs_echo);
    uplink->may_skip_echo = needs_echo && uplink->lease_ms >= 2 * uplink->timeout_ms;
    uplink->may_defer_beat = true;
    timer_after(uplink->beat, uplink->timeout_ms / BEATS_PER_TIMEOUT);
}

static void on_ready(void *self) {
    struct uplink *uplink = self;
    uplink->is_ready = true;
    uplink->unanswered_beats = 0;
    timer_after(uplink->beat, uplink->timeout_ms / BEATS_PER_TIMEOUT);
    uplink->observer->on_ready(uplink->context);
}

static void take_welcome(struct uplink *uplink, const Wire__Welcome *welcome) {
    uplink->is_welcomed = uplink->was_ever_welcomed = true;
    uplink->timeout_ms = welcome->host_timeout;
    uplink->lease_ms = welcome->lease;
    uplink->may_fold_ranks = welcome->unfolds_ranks;
    uplink->retry_ms = FIRST_RETRY_MS;
    uplink->complaints = (struct log_throttle){0};
    timer_after(uplink->beat, uplink->timeout_ms / BEATS_PER_TIMEOUT);
    renew_lease(uplink, welcome->stamp);
    uplink->observer->on_welcome(uplink->context);
}

static void take_start(struct uplink *uplink, const Wire__Start *told) {
    if (!told->repeats_gpus || !uplink->started_gpus) {
        g_strfreev(uplink->started_gpus);
        uplink->started_gpus = message_strings(told->gpus, told->n_gpus);
    }
    Wire__Start start = *told;
    start.gpus = uplink->started_gpus;
    start.n_gpus = g_strv_length(start.gpus);
    Wire__Message whole = message_wrap(&start.base);
    uplink->observer->on_message(&whole, uplink->context);
}

static void on_message(const Wire__Message *message, void *self) {
    struct uplink *uplink = self;
    uplink->unanswered_beats = 0;
    if (message->body_case == WIRE__MESSAGE__BODY_REFUSAL)
        take_refusal(uplink, message->refusal->reason);
    else if (message->body_case == WIRE__MESSAGE__BODY_BUSY)
        dial_again(uplink, message->busy->reason);
    else if (message->body_case == WIRE__MESSAGE__BODY_WELCOME)
        take_welcome(uplink, message->welcome);
    else if (message->body_case == WIRE__MESSAGE__BODY_START)
        take_start(uplink, message->start);
    else if (message->body_case != WIRE__MESSAGE__BODY_HEARTBEAT)
        uplink->observer->on_message(message, uplink->context);
    else if (message->heartbeat->stamp == 0)
        send_beat(uplink, true);
    else
        renew_lease(uplink, message->heartbeat->stamp);
}

static void on_end(enum link_end end, const char *why, void *self) {
    if (end == LINK_END_WRONG_TOKEN)
        take_refusal(self, why);
    else
        dial_again(self, why);
}

static void dial(evutil_socket_t fd, short what, void *self) {
    static const struct link_handlers handlers = {on_ready, on_message, NULL, on_end,
                                                  MESSAGE_MAX_BYTES};
    struct uplink *uplink = self;
    uplink->link = link_dial(uplink->base, uplink->key, &uplink->coordinator, &handlers, uplink);
}

struct uplink *uplink_new(struct event_base *base, const struct endpoint *coordinator,
                          const char *token, const struct uplink_observer *observer,
                          void *context) {
    struct uplink *uplink = g_new(struct uplink, 1);
    *uplink = (struct uplink){
        base,
        *coordinator,
        link_key_new(token),
        observer,
        context,
        .redial = evtimer_new(base, dial, uplink),
        .beat = evtimer_new(base, on_beat_due, uplink),
        .retry_ms = FIRST_RETRY_MS,
        .timeout_ms = DEFAULT_TIMEOUT_MS,
    };
    dial(-1, 0, uplink);
    return uplink;
}

void uplink_free(struct uplink *uplink) {
    if (!uplink)
        return;
    link_free(uplink->link);
    event_free(uplink->redial);
    event_free(uplink->beat);
    link_key_free(uplink->key);
    g_strfreev(uplink->started_gpus);
    g_free(uplink);
}

struct link *uplink_link(const struct uplink *uplink) {
    return uplink->is_ready ? uplink->link : NULL;
}

/* A report shows life as well, and a coordinator that is busy with a reset can do without beats.
 * Only they renew the lease, though, so each is put off once at most. */
static void defer_beat(struct uplink *uplink) {
    if (!uplink->may_defer_beat || !uplink->is_welcomed || uplink->unanswered_beats > 0)
        return;
    uplink->may_defer_beat = false;
    timer_after(uplink->beat, uplink->timeout_ms / BEATS_PER_TIMEOUT);
}

static bool differ_only_in_pid(const Wire__RankReport *a, const Wire__RankReport *b) {
    Wire__RankReport other;
    memcpy(&other, b, sizeof other);
    other.pid = a->pid;
    /* Padding, or equal text at two addresses, can only cost the folding. */
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison,cert-exp42-c,cert-flp37-c)
    return memcmp(a, &other, sizeof other) == 0;
}

/* Most hosts' ranks start and stop alike, and reading of each would slow a large reset. */
static void send_report(struct uplink *uplink, const Wire__JobReport *report) {
    int32_t pids[FOLDED_RANKS_MAX];
    size_t alike = 0;
    for (; alike < MIN(report->n_ranks, FOLDED_RANKS_MAX) &&
           differ_only_in_pid(report->ranks[0], report->ranks[alike]);
         alike++)
        pids[alike] = report->ranks[alike]->pid;
    Wire__JobReport sent = *report;
    if (uplink->may_fold_ranks && alike > 1 && alike == report->n_ranks) {
        sent.n_ranks = 1;
        sent.folded_pids = pids;
        sent.n_folded_pids = alike;
    }
    defer_beat(uplink);
    link_send(uplink->link, &sent.base);
}

static void send_hello(struct uplink *uplink, const Wire__Hello *hello) {
    Wire__Hello sent = *hello;
    sent.recalls_gpus = true;
    link_send(uplink->link, &sent.base);
}

void uplink_send(struct uplink *uplink, const ProtobufCMessage *body) {
    uplink->has_said_farewell |= body->descriptor == &wire__farewell__descriptor;
    if (!uplink->is_ready)
        return;
    if (body->descriptor == &wire__job_report__descriptor)
        send_report(uplink, (const Wire__JobReport *)body);
    else if (body->descriptor == &wire__hello__descriptor)
        send_hello(uplink, (const Wire__Hello *)body);
    else
        link_send(uplink->link, body);
}
