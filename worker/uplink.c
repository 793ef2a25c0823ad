#include "worker/uplink.h"

#include "common/duration.h"
#include "os/log.h"
#include "proto/redial.h"

#define FIRST_RETRY_MS 20
#define LONGEST_RETRY_MS (5 * SECOND_MS)

struct uplink {
    struct redial redial;
    link_remedy_fn *remedy;
    const struct uplink_observer *observer;
    void *context;

    bool is_ready, is_welcomed, was_ever_welcomed, has_said_farewell;
    char **started_gpus; /* Those of the last start. */
    struct log_throttle complaints;
};

static void hang_up(struct uplink *uplink) {
    redial_hang_up(&uplink->redial);
    uplink->is_ready = uplink->is_welcomed = false;
    uplink->observer->on_down(uplink->context);
}

void uplink_drop(struct uplink *uplink, const char *why) {
    if (uplink->has_said_farewell) {
        hang_up(uplink);
        return;
    }
    if (uplink->is_welcomed)
        log_line("lost the coordinator: %s; reconnecting", why);
    else
        log_throttled(&uplink->complaints, "%s; still trying to connect", why);
    hang_up(uplink);
    redial_again(&uplink->redial);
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
    uplink->redial.backoff.longest_ms = MIN(LONGEST_RETRY_MS, welcome->host_timeout / 2);
    backoff_reset(&uplink->redial.backoff);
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
    else if (message->body_case == WIRE__MESSAGE__BODY_ROLE)
        redial_follow_standby(&uplink->redial);
    else if (message->body_case == WIRE__MESSAGE__BODY_BUSY)
        uplink_drop(uplink, message->busy->reason);
    else if (message->body_case == WIRE__MESSAGE__BODY_WELCOME)
        take_welcome(uplink, message->welcome);
    else if (message->body_case == WIRE__MESSAGE__BODY_START)
        take_start(uplink, message->start);
    else
        uplink->observer->on_message(message, uplink->context);
}

static void on_end(enum link_end end, const char *cause, void *self) {
    struct uplink *uplink = self;
    struct muster_error why = link_end_explain(end, cause, uplink->remedy);
    if (end == LINK_END_WRONG_TOKEN)
        take_refusal(uplink, why.message);
    else
        uplink_drop(uplink, why.message);
}

struct uplink *uplink_new(struct event_base *base, const struct endpoint_list *coordinators,
                          const char *token, link_remedy_fn *remedy,
                          const struct uplink_observer *observer, void *context) {
    static const struct link_handlers handlers = {on_ready, on_message, NULL, on_end,
                                                  MESSAGE_MAX_BYTES};
    struct uplink *uplink = g_new(struct uplink, 1);
    *uplink = (struct uplink){
        {link_key_new(token), .handlers = &handlers, uplink, {FIRST_RETRY_MS, LONGEST_RETRY_MS}},
        remedy ?: link_end_remedy,
        observer,
        context,
    };
    redial_start_among(&uplink->redial, base, coordinators);
    return uplink;
}

void uplink_free(struct uplink *uplink) {
    if (!uplink)
        return;
    redial_clear(&uplink->redial);
    link_key_free(uplink->redial.key);
    g_strfreev(uplink->started_gpus);
    g_free(uplink);
}

const struct endpoint *uplink_coordinator(const struct uplink *uplink) {
    return &uplink->redial.endpoint;
}

struct link *uplink_link(const struct uplink *uplink) {
    return uplink->is_ready ? uplink->redial.link : NULL;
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
    link_send(uplink->redial.link, &sent.base);
}

void uplink_send(struct uplink *uplink, const ProtobufCMessage *body) {
    uplink->has_said_farewell |= body->descriptor == &wire__farewell__descriptor;
    if (!uplink->is_ready)
        return;
    if (body->descriptor == &wire__job_report__descriptor)
        send_report(uplink, (const Wire__JobReport *)body);
    else
        link_send(uplink->redial.link, body);
}
