#include "proto/redial.h"

#include "os/clock.h"
#include "os/random.h"

int64_t backoff_next_ms(struct backoff *backoff) {
    backoff->last_ms = MIN(MAX(2 * backoff->last_ms, backoff->first_ms), backoff->longest_ms);
    /* The jitter spreads out a whole pool that lost its coordinator at one moment. */
    return backoff->last_ms - (int64_t)(random_id() % (uint64_t)(backoff->last_ms / 2 + 1));
}

void backoff_reset(struct backoff *backoff) {
    backoff->last_ms = 0;
}

static void dial(struct redial *redial) {
    redial->link =
        link_dial(redial->base, redial->key, &redial->endpoint, redial->handlers, redial->context);
}

static void on_pause_over(evutil_socket_t fd, short what, void *self) {
    dial(self);
}

void redial_start(struct redial *redial, struct event_base *base) {
    redial->base = base;
    redial->timer = evtimer_new(base, on_pause_over, redial);
    dial(redial);
}

void redial_hang_up(struct redial *redial) {
    g_clear_pointer(&redial->link, link_free);
    evtimer_del(redial->timer);
}

void redial_again(struct redial *redial) {
    redial_hang_up(redial);
    timer_after(redial->timer, backoff_next_ms(&redial->backoff));
}

void redial_clear(struct redial *redial) {
    g_clear_pointer(&redial->link, link_free);
    g_clear_pointer(&redial->timer, event_free);
}
