/* Sockets: what is sent arrives in order, late, or with the rest of its connection not at all. */
#include "tests/sim/world.h"

void message_clear(struct message *message) {
    g_clear_pointer(&message->action, action_free);
    for (struct scrap *scrap; (scrap = message->arena); g_free(scrap))
        message->arena = scrap->next;
    message->hello = NULL;
}

static void message_free(struct message *message) {
    message_clear(message);
    g_free(message);
}

static void pipe_empty(void *self) {
    struct pipe *pipe = self;
    for (struct message *message; (message = pipe->first); message_free(message))
        pipe->first = message->next;
}

static void on_arrival(void *self) {
    struct pipe *pipe = self;
    if (pipe->blocked_until_ms && is_before(*pipe->blocked_until_ms)) {
        timer_at(&pipe->timer, *pipe->blocked_until_ms + roll_duration(SECOND_MS));
        return;
    }
    struct message *message = pipe->first;
    pipe->first = message->next;
    if (pipe->first)
        timer_at(&pipe->timer, pipe->first->arrives_ms);
    pipe->deliver(pipe->context, message);
    message_free(message);
}

void pipe_init(struct pipe *pipe, const struct actor *reader,
               void (*deliver)(void *, struct message *), void *context) {
    *pipe = (struct pipe){.timer = {on_arrival, pipe, reader}, deliver, context};
    engine_defer(pipe_empty, pipe);
}

void pipe_send(struct pipe *pipe, int64_t delay_ms, struct message message) {
    struct message *copy = g_new(struct message, 1);
    *copy = message;
    copy->arrives_ms = engine.now_ms + delay_ms;
    copy->next = NULL;
    if (pipe->first) {
        pipe->last = pipe->last->next = copy;
        return;
    }
    pipe->first = pipe->last = copy;
    timer_at(&pipe->timer, copy->arrives_ms);
}

struct link *link_new(struct machine *machine) {
    struct link *link = engine_alloc(sizeof *link);
    link->machine = machine;
    pipe_init(&link->up, &world.coordinator.actor, coordinator_take, link);
    pipe_init(&link->down, &machine->agent_actor, agent_take, link);
    link->up.blocked_until_ms = &machine->mute_until_ms;
    link->down.blocked_until_ms = &machine->deaf_until_ms;
    engine_defer((GDestroyNotify)message_clear, &link->hello);
    return link;
}

static int64_t latency(const struct link *link) {
    return is_before(link->machine->slow_until_ms) ? roll_duration(3 * SECOND_MS)
                                                   : roll(0, (int)world.latency_ms);
}

void link_send_up(struct link *link, struct message message) {
    pipe_send(&link->up, latency(link), message);
}

void link_send_down(struct link *link, struct message message) {
    pipe_send(&link->down, latency(link), message);
}

void link_break(struct link *link) {
    struct pipe *pipes[] = {&link->up, &link->down};
    for (size_t i = 0; i < G_N_ELEMENTS(pipes); i++) {
        pipe_empty(pipes[i]);
        pipe_send(pipes[i], roll_duration(3 * SECOND_MS), (struct message){MESSAGE_END});
    }
}
