/* worker/checks/reach.h. A dial fails if either machine is isolated, and waits for an agent that is
 * frozen. */
#include "worker/checks/reach.h"

#include "os/clock.h"
#include "tests/sim/seams/seams.h"

struct reach_listener {
    const struct machine *machine;
    uint64_t mark;
};

struct reach_call {
    const struct machine *machine;
    Wire__Probe *probe;
    struct event *look;
    int64_t deadline_ms;
    void (*done)(void *context);
    void *context;
};

static GSList *listeners;

struct reach_listener *reach_listen(struct event_base *base, const char *address, uint64_t mark,
                                    char **store_allow, uint16_t *ret_port,
                                    struct muster_error *err) {
    struct reach_listener *listener = g_new(struct reach_listener, 1);
    *listener = (struct reach_listener){base->machine, mark};
    listeners = g_slist_prepend(listeners, listener);
    *ret_port = 1;
    return listener;
}

void reach_listener_free(struct reach_listener *listener) {
    listeners = g_slist_remove(listeners, listener);
    g_free(listener);
}

static const struct machine *find_listener(const Wire__Probe *probe) {
    for (const GSList *at = listeners; at; at = at->next) {
        const struct reach_listener *listener = at->data;
        if (listener->mark == probe->mark &&
            g_str_equal(listener->machine->address, probe->address))
            return listener->machine;
    }
    return NULL;
}

static void on_look(evutil_socket_t fd, short what, void *self) {
    struct reach_call *call = self;
    const struct machine *peer = find_listener(call->probe);
    bool is_unanswered =
        peer && (actor_is_frozen(&peer->agent_actor) ||
                 is_before(MAX(peer->isolated_until_ms, call->machine->isolated_until_ms)));
    if (is_unanswered && is_before(call->deadline_ms)) {
        timer_after(call->look, SECOND_MS);
        return;
    }
    call->probe->error = strdup(!peer           ? "Connection refused"
                                : is_unanswered ? "Connection timed out"
                                                : "");
    call->done(call->context);
}

struct reach_call *reach_dial(struct event_base *base, Wire__Probe *probe, int64_t timeout_ms,
                              void (*done)(void *context), void *context) {
    struct reach_call *call = g_new(struct reach_call, 1);
    *call = (struct reach_call){
        base->machine, probe,  evtimer_new(base, on_look, call), engine.now_ms + timeout_ms,
        done,          context};
    timer_after(call->look, roll(0, (int)world.latency_ms));
    return call;
}

void reach_call_free(void *self) {
    event_free(((struct reach_call *)self)->look);
    g_free(self);
}
