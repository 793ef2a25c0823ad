#include "tests/sim/pipe.h"

static void packet_free(struct packet *packet) {
    if (packet->release)
        packet->release(packet->body);
    g_free(packet);
}

void pipe_empty(struct pipe *pipe) {
    for (struct packet *packet; (packet = pipe->first); packet_free(packet))
        pipe->first = packet->next;
}

static void deliver(struct pipe *pipe) {
    struct packet *packet = pipe->first;
    pipe->first = packet->next;
    alarm_at(&pipe->arrival, pipe->first ? pipe->first->arrives_ms : NEVER);
    pipe->reader(pipe->context, packet);
    packet_free(packet);
}

static void on_arrival(void *self) {
    struct pipe *pipe = self;
    if (!pipe->first)
        return;
    int64_t open_ms = MAX(pipe->blocked_until_ms ? *pipe->blocked_until_ms : 0,
                          pipe->also_blocked_until_ms ? *pipe->also_blocked_until_ms : 0);
    if (is_before(open_ms))
        alarm_at(&pipe->arrival, open_ms + roll_duration(SECOND_MS));
    else
        deliver(pipe);
}

void pipe_drain(struct pipe *pipe) {
    while (pipe->first)
        deliver(pipe);
}

void pipe_init(struct pipe *pipe, const struct actor *actor, pipe_reader *reader, void *context) {
    *pipe = (struct pipe){.arrival = {on_arrival, pipe, actor}, reader, context};
    engine_defer((GDestroyNotify)pipe_empty, pipe);
}

void pipe_send(struct pipe *pipe, int64_t delay_ms, struct packet packet) {
    struct packet *copy = g_memdup2(&packet, sizeof packet);
    copy->arrives_ms = engine.now_ms + delay_ms;
    if (pipe->first) {
        pipe->last = pipe->last->next = copy;
        return;
    }
    pipe->first = pipe->last = copy;
    alarm_at(&pipe->arrival, copy->arrives_ms);
}
