/* The process that outlives an agent, and tells the coordinator once its ranks are gone. */
#include "worker/exec/exit_notifier.h"

#include "proto/link.h"
#include "tests/sim/seams/seams.h"

struct notice {
    struct link *link;
    Wire__Farewell farewell;
};

struct exit_notifier *exit_notifier_start(const struct endpoint_list *coordinators,
                                          const char *token, const char *name, uint64_t incarnation,
                                          struct muster_error *err) {
    running_loop->machine->incarnation = incarnation;
    running_loop->machine->exit_is_planned = false;
    return engine_alloc(sizeof(struct exit_notifier));
}

void exit_notifier_dismiss(struct exit_notifier *notifier) {
    if (notifier && !running_loop->is_killed)
        running_loop->machine->incarnation = 0;
}

void exit_notifier_leave_behind(struct exit_notifier *notifier) {
    running_loop->machine->exit_is_planned = true;
}

static void on_ready(void *self) {
    struct notice *notice = self;
    link_send(notice->link, &notice->farewell.base);
}

static void on_message(const Wire__Message *message, void *self) {
}

static void hang_up(void *self) {
    g_clear_pointer(&((struct notice *)self)->link, link_free);
}

static void on_end(enum link_end end, const char *why, void *self) {
    hang_up(self);
}

/* It tries once, so the coordinator must also do without it. */
void exit_notifier_consider(struct machine *machine) {
    static const struct link_handlers handlers = {on_ready, on_message, NULL, on_end};
    if (!machine->incarnation || machine->agent || machine->trainers->len > 0)
        return;
    struct notice *notice = engine_alloc(sizeof *notice);
    wire__farewell__init(&notice->farewell);
    notice->farewell.name = machine->name;
    notice->farewell.incarnation = machine->incarnation;
    notice->farewell.was_planned = machine->exit_is_planned;
    machine->incarnation = 0;
    struct event_base *loop = loop_new(machine->name, machine, &machine->trainers_actor);
    notice->link = link_dial(loop, NULL, NULL, &handlers, notice);
    engine_defer(hang_up, notice);
}
