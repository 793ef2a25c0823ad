#include "coordinator/alerts.h"

#include "common/text.h"
#include "coordinator/api/event_json.h"
#include "coordinator/core/model/event.h"
#include "os/clock.h"
#include "os/command.h"
#include "os/log.h"
#include "os/process.h"

#define WAITING_MAX 1000
/* A large pool that comes up must not crowd out the news of a failure. */
#define ROUTINE_WAITING_MAX 100
#define COMPLAINTS_KEPT 8
#define FAREWELL_US (2 * G_TIME_SPAN_SECOND)

/* Each way of failing is throttled apart, so that a frequent one hides no other. */
struct complaint {
    guint hash;
    struct log_throttle throttle;
};

struct alerts {
    char *script;
    int64_t timeout_ms;
    GThread *thread;
    struct command_stop stop;
    struct log_throttle overflows;
    struct complaint complaints[COMPLAINTS_KEPT];

    GMutex lock; /* Over the rest. */
    GCond changed;
    GQueue waiting; /* Lines of JSON. The first stays while it is delivered. */
    unsigned dropped;
    bool is_closing;
};

/* Failures beyond the first few ways in a minute share the last throttle. */
static struct log_throttle *throttle_for(struct alerts *alerts, const char *failure) {
    guint hash = g_str_hash(failure);
    struct complaint *last = &alerts->complaints[COMPLAINTS_KEPT - 1], *vacant = last;
    for (struct complaint *complaint = alerts->complaints; complaint < last; complaint++) {
        if (complaint->hash == hash)
            return &complaint->throttle;
        if (complaint->throttle.quiet_until_ms <= clock_now_ms())
            vacant = complaint;
    }
    if (vacant != last)
        *vacant = (struct complaint){hash};
    return &vacant->throttle;
}

static void deliver(struct alerts *alerts, const char *line) {
    char *argv[] = {"/bin/sh", "-c", alerts->script, NULL};
    struct command_spec command = {"the --on-event command", argv, .timeout_ms = alerts->timeout_ms,
                                   .input = line};
    struct muster_error err;
    g_autofree char *output = NULL;
    if (command_run(&command, &alerts->stop, &output, &err) < 0)
        log_throttled(throttle_for(alerts, err.message), "%s", err.message);
}

static void tell_of_drops(struct alerts *alerts) {
    if (alerts->dropped > 0)
        log_line("the --on-event command missed %u event%s; 'muster events' has them all",
                 alerts->dropped, plural(alerts->dropped));
    alerts->dropped = 0;
}

static void *deliver_all(void *self) {
    struct alerts *alerts = self;
    signals_block_all();
    g_mutex_lock(&alerts->lock);
    while (!alerts->is_closing) {
        const char *line = g_queue_peek_head(&alerts->waiting);
        if (!line) {
            tell_of_drops(alerts);
            g_cond_wait(&alerts->changed, &alerts->lock);
            continue;
        }
        g_mutex_unlock(&alerts->lock);
        deliver(alerts, line);
        g_mutex_lock(&alerts->lock);
        g_free(g_queue_pop_head(&alerts->waiting));
        g_cond_broadcast(&alerts->changed);
    }
    g_mutex_unlock(&alerts->lock);
    return NULL;
}

struct alerts *alerts_new(const char *script, int64_t timeout_ms) {
    struct alerts *alerts = g_new0(struct alerts, 1);
    alerts->script = g_strconcat("exec >/dev/null; ", script, NULL);
    alerts->timeout_ms = timeout_ms;
    g_mutex_init(&alerts->lock);
    g_cond_init(&alerts->changed);
    alerts->thread = g_thread_new("alerts", deliver_all, alerts);
    return alerts;
}

void alerts_free(struct alerts *alerts) {
    if (!alerts)
        return;
    g_mutex_lock(&alerts->lock);
    int64_t deadline_us = g_get_monotonic_time() + FAREWELL_US;
    while (alerts->waiting.head && g_cond_wait_until(&alerts->changed, &alerts->lock, deadline_us))
        continue;
    alerts->dropped += alerts->waiting.length;
    tell_of_drops(alerts);
    alerts->is_closing = true;
    g_cond_broadcast(&alerts->changed);
    g_mutex_unlock(&alerts->lock);
    command_stop_request(&alerts->stop);
    g_thread_join(alerts->thread);
    g_queue_clear_full(&alerts->waiting, g_free);
    g_mutex_clear(&alerts->lock);
    g_cond_clear(&alerts->changed);
    g_free(alerts->script);
    g_free(alerts);
}

static bool is_routine(const Wire__Event *event) {
    enum event_code code = event_code_parse(event->kind);
    return code == EVENT_HOST_JOINED || code == EVENT_HOST_LISTED;
}

void alerts_post(struct alerts *alerts, const Wire__Event *event) {
    if (!alerts)
        return;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&alerts->lock);
    if (alerts->waiting.length >= (is_routine(event) ? ROUTINE_WAITING_MAX : WAITING_MAX)) {
        alerts->dropped++;
        log_throttled(&alerts->overflows,
                      "the --on-event command is %u events behind, so new ones are dropped; make "
                      "it quicker",
                      alerts->waiting.length);
        return;
    }
    json_auto_t *described = event_describe(event);
    g_autofree char *json = json_dumps(described, JSON_COMPACT);
    g_queue_push_tail(&alerts->waiting, g_strconcat(json, "\n", NULL));
    g_cond_broadcast(&alerts->changed);
}
