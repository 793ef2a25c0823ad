#include "compat/horovod/agent/notifier.h"

#include <event2/bufferevent.h>
#include <glib.h>
#include <netinet/in.h>

#include "os/clock.h"

#define FIRST_PAUSE_MS 100
#define LONGEST_PAUSE_MS SECOND_MS
#define DIGEST_BYTES 32
/* Both removed and added. With the first alone, a newcomer would not be sent the state (hook.py).
 */
#define HOSTS_MIXED 3

struct notifier {
    struct sockaddr_in worker;
    GByteArray *message;
    struct event *again;
    int64_t pause_ms;
    struct bufferevent *call; /* NULL between calls. */
};

/* A worker acts on a timestamp only if it exceeds all that it has acted on. */
static GByteArray *compose(const uint8_t *secret, int timestamp) {
    g_autofree char *pickle =
        g_strdup_printf("chorovod.runner.elastic.worker\nHostsUpdatedRequest\n(I%d\nI%d\ntR.",
                        timestamp, HOSTS_MIXED);
    int32_t length = (int32_t)strlen(pickle);
    g_autoptr(GHmac) hmac = g_hmac_new(G_CHECKSUM_SHA256, secret, REGISTRATION_SECRET_BYTES);
    g_hmac_update(hmac, (uint8_t *)pickle, length);
    GByteArray *message = g_byte_array_set_size(g_byte_array_new(), DIGEST_BYTES);
    g_hmac_get_digest(hmac, message->data, &(gsize){DIGEST_BYTES});
    g_byte_array_append(message, (uint8_t *)&length, sizeof length);
    return g_byte_array_append(message, (uint8_t *)pickle, length);
}

static void on_call_ended(struct bufferevent *call, short what, void *self) {
    struct notifier *notifier = self;
    if (what & BEV_EVENT_CONNECTED)
        return;
    g_clear_pointer(&notifier->call, bufferevent_free);
    timer_after(notifier->again, notifier->pause_ms);
    notifier->pause_ms = MIN(2 * notifier->pause_ms, LONGEST_PAUSE_MS);
}

static void on_due(evutil_socket_t fd, short what, void *self) {
    struct notifier *notifier = self;
    struct bufferevent *call = notifier->call = bufferevent_socket_new(
        event_get_base(notifier->again), -1, BEV_OPT_CLOSE_ON_FREE | BEV_OPT_DEFER_CALLBACKS);
    bufferevent_setcb(call, NULL, NULL, on_call_ended, notifier);
    /* The acknowledgement is short, and is read only to see the worker hang up. */
    bufferevent_setwatermark(call, EV_READ, 0, 4096);
    bufferevent_enable(call, EV_READ);
    bufferevent_write(call, notifier->message->data, notifier->message->len);
    if (bufferevent_socket_connect(call, (struct sockaddr *)&notifier->worker,
                                   sizeof notifier->worker) < 0)
        on_call_ended(call, BEV_EVENT_ERROR, notifier);
}

struct notifier *notifier_new(struct event_base *base, const struct registration *registration,
                              int generation) {
    struct notifier *notifier = g_new(struct notifier, 1);
    *notifier = (struct notifier){
        /* It listens on all addresses, whichever it has named. */
        .worker = {AF_INET, htons(registration->port), {htonl(INADDR_LOOPBACK)}},
        .message = compose(registration->secret, generation + 1),
        .again = evtimer_new(base, on_due, notifier),
        .pause_ms = FIRST_PAUSE_MS,
    };
    timer_after(notifier->again, 0);
    return notifier;
}

void notifier_free(struct notifier *notifier) {
    if (!notifier)
        return;
    g_clear_pointer(&notifier->call, bufferevent_free);
    event_free(notifier->again);
    g_byte_array_unref(notifier->message);
    g_free(notifier);
}
