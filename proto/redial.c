#include "proto/redial.h"

#include "os/clock.h"
#include "os/random.h"
#include "proto/leader_search.h"

int64_t backoff_next_ms(struct backoff *backoff) {
    backoff->last_ms = MIN(MAX(2 * backoff->last_ms, backoff->first_ms), backoff->longest_ms);
    /* The jitter spreads out a whole pool that lost its coordinator at one moment. */
    return backoff->last_ms - (int64_t)(random_id() % (uint64_t)(backoff->last_ms / 2 + 1));
}

void backoff_reset(struct backoff *backoff) {
    backoff->last_ms = 0;
}

static void dial(struct redial *redial) {
    redial->has_new_leader = false;
    redial->link = leader_search_take_link(redial->search, redial->handlers, redial->context);
    if (redial->link)
        redial->handlers->on_ready(redial->context);
    else
        redial->link = link_dial(redial->base, redial->key, &redial->endpoint, redial->handlers,
                                 redial->context);
}

static void on_pause_over(evutil_socket_t fd, short what, void *self) {
    dial(self);
}

void redial_start(struct redial *redial, struct event_base *base) {
    redial->base = base;
    redial->timer = evtimer_new(base, on_pause_over, redial);
    dial(redial);
}

static void on_leader_found(const struct endpoint *leader, void *self) {
    struct redial *redial = self;
    redial->endpoint = *leader;
    redial->has_new_leader = true;
    if (redial->link) {
        g_autofree char *cause = g_strdup_printf("%s has taken over", endpoint_format(leader).text);
        redial->handlers->on_end(LINK_END_BROKEN, cause, redial->context);
    } else if (!redial->is_hung_up) {
        timer_after(redial->timer, 0);
    }
}

static void on_no_leader(enum link_end end, const char *cause, void *self) {
    const struct redial *redial = self;
    if (!redial->is_hung_up)
        redial->handlers->on_end(end, cause, redial->context);
}

static void begin_search(struct redial *redial, const struct endpoint_list *coordinators) {
    static const struct leader_observer observer = {on_leader_found, on_no_leader};
    redial->search = leader_search_new(redial->base, redial->key, coordinators, &observer, redial);
}

void redial_start_among(struct redial *redial, struct event_base *base,
                        const struct endpoint_list *coordinators) {
    redial->endpoint = coordinators->at[0];
    if (coordinators->count <= 1 && !coordinators->is_partial) {
        redial_start(redial, base);
        return;
    }
    redial->base = base;
    redial->timer = evtimer_new(base, on_pause_over, redial);
    begin_search(redial, coordinators);
}

void redial_follow_standby(struct redial *redial) {
    if (!redial->search)
        begin_search(redial, &(struct endpoint_list){1, {redial->endpoint}, .is_partial = true});
}

void redial_hang_up(struct redial *redial) {
    redial->is_hung_up = true;
    g_clear_pointer(&redial->link, link_free);
    evtimer_del(redial->timer);
}

void redial_again(struct redial *redial) {
    redial_hang_up(redial);
    redial->is_hung_up = false;
    if (!redial->search)
        timer_after(redial->timer, backoff_next_ms(&redial->backoff));
    else if (redial->has_new_leader)
        timer_after(redial->timer, 0);
    else
        leader_search_resume(redial->search, backoff_next_ms(&redial->backoff));
}

void redial_clear(struct redial *redial) {
    g_clear_pointer(&redial->search, leader_search_free);
    g_clear_pointer(&redial->link, link_free);
    g_clear_pointer(&redial->timer, event_free);
}
