/* Another machine that runs an agent under a host's name for a while. It has no slots, so all that
 * it can do is be taken for the host's own agent, restarted. */
#include "proto/link.h"
#include "tests/sim/seams/seams.h"

struct namesake {
    struct machine *machine;
    struct link *link;
    bool is_ready;
    uint64_t incarnation;
    int64_t until_ms;
};

static void hang_up(void *self) {
    struct namesake *namesake = self;
    g_clear_pointer(&namesake->link, link_free);
    namesake->is_ready = false;
}

static void on_ready(void *self) {
    struct namesake *namesake = self;
    Wire__HostState state = WIRE__HOST_STATE__INIT;
    Wire__History history = WIRE__HISTORY__INIT;
    history.incarnations = &namesake->incarnation;
    history.n_incarnations = 1;
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.protocol = PROTOCOL_VERSION;
    hello.version = MUSTER_VERSION;
    hello.name = namesake->machine->name;
    hello.incarnation = namesake->incarnation;
    hello.address = "192.0.2.200";
    hello.state = &state;
    hello.history = &history;
    link_send(namesake->link, &hello.base);
    namesake->is_ready = true;
}

static void on_message(const Wire__Message *message, void *self) {
    if (message->body_case == WIRE__MESSAGE__BODY_BUSY)
        tally("namesake put off");
}

static void on_end(enum link_end end, const char *why, void *self) {
    hang_up(self);
}

static void on_tick(void *self) {
    static const struct link_handlers handlers = {on_ready, on_message, NULL, on_end};
    struct namesake *namesake = self;
    if (!is_before(namesake->until_ms)) {
        hang_up(namesake);
        return;
    }
    if (!namesake->link)
        namesake->link = link_dial(world.operator, NULL, NULL, &handlers, namesake);
    else if (namesake->is_ready)
        link_send(namesake->link, &((Wire__Heartbeat)WIRE__HEARTBEAT__INIT).base);
    call_after(200, on_tick, namesake);
}

void namesake_begin(struct machine *machine, int64_t duration_ms) {
    struct namesake *namesake = engine_alloc(sizeof *namesake);
    *namesake = (struct namesake){machine, .incarnation = roll(1, INT32_MAX - 1),
                                  .until_ms = engine.now_ms + duration_ms};
    machine->has_had_namesake = true;
    engine_defer(hang_up, namesake);
    on_tick(namesake);
}
