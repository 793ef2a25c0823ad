/* Sockets: what is sent arrives in order, late, or with the rest of its connection not at all. */
#include "tests/sim/world.h"

void message_clear(struct message *message) {
    g_clear_pointer(&message->action, action_free);
    g_clear_pointer(&message->scraps, g_ptr_array_unref);
    message->hello = NULL;
}

static void message_free(void *message) {
    message_clear(message);
    g_free(message);
}

static void pipe_empty(void *self) {
    struct pipe *pipe = self;
    g_queue_clear_full(&pipe->messages, message_free);
}

static void on_arrival(void *self) {
    struct pipe *pipe = self;
    if (pipe->blocked_until_ms && is_before(*pipe->blocked_until_ms)) {
        timer_at(&pipe->timer, *pipe->blocked_until_ms + roll_duration(SECOND_MS));
        return;
    }
    struct message *message = g_queue_pop_head(&pipe->messages);
    const struct message *next = g_queue_peek_head(&pipe->messages);
    if (next)
        timer_at(&pipe->timer, next->arrives_ms);
    pipe->deliver(pipe->context, message);
    message_free(message);
}

void pipe_init(struct pipe *pipe, const struct actor *reader,
               void (*deliver)(void *, struct message *), void *context) {
    *pipe = (struct pipe){.timer = {on_arrival, pipe, reader}, deliver, context};
    engine_defer(pipe_empty, pipe);
}

void pipe_send(struct pipe *pipe, int64_t delay_ms, struct message message) {
    message.arrives_ms = engine.now_ms + delay_ms;
    g_queue_push_tail(&pipe->messages, g_memdup2(&message, sizeof message));
    if (pipe->messages.length == 1)
        timer_at(&pipe->timer, message.arrives_ms);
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
