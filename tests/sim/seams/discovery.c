/* discovery/discovery.h: lists the machines that the operator has not taken off. */
#include "discovery/discovery.h"

#include "os/clock.h"
#include "tests/sim/seams/seams.h"

struct discovery {
    const struct discovery_observer *observer;
    void *context;
    struct event *poll;
};

static GSList *running; /* A frozen leader's too. */

static void on_poll(evutil_socket_t fd, short what, void *self) {
    struct discovery *discovery = self;
    struct discovered_host hosts[MACHINES_MAX];
    size_t count = 0;
    FOR_EACH_MACHINE (machine)
        if (!machine->is_unlisted)
            hosts[count++] = (struct discovered_host){machine->name, machine->slot_cap};
    discovery->observer->on_hosts(hosts, count, discovery->context);
}

void discovery_note_change(void) {
    for (GSList *at = running; at; at = at->next)
        timer_after(((struct discovery *)at->data)->poll, 0);
}

struct discovery *discovery_start(struct event_base *base, const char *source, int64_t interval_ms,
                                  int64_t timeout_ms, const struct discovery_observer *observer,
                                  void *context, struct muster_error *err) {
    struct discovery *current = g_new(struct discovery, 1);
    *current = (struct discovery){observer, context, evtimer_new(base, on_poll, current)};
    timer_after(current->poll, roll_duration(SECOND_MS));
    running = g_slist_prepend(running, current);
    return current;
}

void discovery_free(struct discovery *discovery) {
    event_free(discovery->poll);
    running = g_slist_remove(running, discovery);
    g_free(discovery);
}
