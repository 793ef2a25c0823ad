#include "worker/uplink.h"

#include "os/clock.h"
#include "os/log.h"

#define FIRST_RETRY_MS 20
#define LONGEST_RETRY_MS (5 * SECOND_MS)
/* Until a welcome says otherwise. */
#define DEFAULT_TIMEOUT_MS (10 * SECOND_MS)

struct uplink {
    struct event_base *base;
    struct endpoint coordinator;
    struct link_key *key;
    const struct uplink_observer *observer;
    void *context;

    struct link *link;
    bool is_ready, is_welcomed, was_ever_welcomed, has_said_farewell;
    char **started_gpus; /* Those of the last start. */
    struct event *redial;
    int64_t retry_ms, timeout_ms;
    struct log_throttle complaints;
};

static void hang_up(struct uplink *uplink) {
    g_clear_pointer(&uplink->link, link_free);
    uplink->is_ready = uplink->is_welcomed = false;
    uplink->observer->on_down(uplink->context);
}

void uplink_drop(struct uplink *uplink, const char *why) {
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

/* An agent that once worked may have ranks, and the mistake may be the coordinator's to fix. */
static void take_refusal(struct uplink *uplink, const char *why) {
    if (uplink->was_ever_welcomed) {
        uplink_drop(uplink, why);
        return;
    }
    hang_up(uplink);
    uplink->observer->on_rejected(why, uplink->context);
}

static void on_ready(void *self) {
    struct uplink *uplink = self;
    uplink->is_ready = true;
    uplink->observer->on_ready(uplink->context);
}

static void take_welcome(struct uplink *uplink, const Wire__Welcome *welcome) {
    uplink->is_welcomed = uplink->was_ever_welcomed = true;
    uplink->timeout_ms = welcome->host_timeout;
    uplink->retry_ms = FIRST_RETRY_MS;
    uplink->complaints = (struct log_throttle){0};
    uplink->observer->on_welcome(welcome, uplink->context);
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
    if (message->body_case == WIRE__MESSAGE__BODY_REFUSAL)
        take_refusal(uplink, message->refusal->reason);
    else if (message->body_case == WIRE__MESSAGE__BODY_BUSY)
        uplink_drop(uplink, message->busy->reason);
    else if (message->body_case == WIRE__MESSAGE__BODY_WELCOME)
        take_welcome(uplink, message->welcome);
    else if (message->body_case == WIRE__MESSAGE__BODY_START)
        take_start(uplink, message->start);
    else
        uplink->observer->on_message(message, uplink->context);
}

static void on_end(enum link_end end, const char *why, void *self) {
    if (end == LINK_END_WRONG_TOKEN)
        take_refusal(self, why);
    else
        uplink_drop(self, why);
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
    link_key_free(uplink->key);
    g_strfreev(uplink->started_gpus);
    g_free(uplink);
}

struct link *uplink_link(const struct uplink *uplink) {
    return uplink->is_ready ? uplink->link : NULL;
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
    if (alike > 1 && alike == report->n_ranks) {
        sent.n_ranks = 1;
        sent.folded_pids = pids;
        sent.n_folded_pids = alike;
    }
    link_send(uplink->link, &sent.base);
}

void uplink_send(struct uplink *uplink, const ProtobufCMessage *body) {
    uplink->has_said_farewell |= body->descriptor == &wire__farewell__descriptor;
    if (!uplink->is_ready)
        return;
    if (body->descriptor == &wire__job_report__descriptor)
        send_report(uplink, (const Wire__JobReport *)body);

    else
        link_send(uplink->link, body);
}
