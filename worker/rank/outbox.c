#include "worker/rank/outbox.h"

#include "os/clock.h"

#define WINDOW_BYTES (256 << 10)
#define PAUSE_BYTES (1 << 20)
#define FULL_BYTES (8 << 20)
/* Training waits no longer than this for a coordinator that has stopped taking output. */
#define STALL_MS SECOND_MS

struct packet {
    GList node;
    uint64_t sequence;
    size_t size;
    uint8_t frame[];
};

struct outbox {
    struct supervisor *supervisor;
    struct link *link;
    GQueue sent, unsent;
    size_t bytes, sent_bytes;
    uint64_t last_sequence, taken_sequence;
    struct event *stall;
    bool is_stalled;
};

static size_t packet_bytes(const struct packet *packet) {
    return sizeof *packet + packet->size;
}

static bool makes_ranks_wait(const struct outbox *outbox) {
    return outbox->link && !outbox->is_stalled && outbox->bytes > PAUSE_BYTES;
}

static void pump(struct outbox *outbox) {
    while (outbox->link && outbox->unsent.head && outbox->sent_bytes < WINDOW_BYTES) {
        struct packet *packet = g_queue_pop_head_link(&outbox->unsent)->data;
        evbuffer_add(link_outgoing(outbox->link), packet->frame, packet->size);
        outbox->sent_bytes += packet_bytes(packet);
        g_queue_push_tail_link(&outbox->sent, &packet->node);
    }
    bool pauses = makes_ranks_wait(outbox);
    supervisor_pause_output(outbox->supervisor, READER_COORDINATOR, pauses);
    if (pauses && !evtimer_pending(outbox->stall, NULL))
        timer_after(outbox->stall, STALL_MS);
}

static void on_stall(evutil_socket_t fd, short what, void *self) {
    struct outbox *outbox = self;
    outbox->is_stalled = true;
    pump(outbox);
}

struct outbox *outbox_new(struct event_base *base, struct supervisor *supervisor) {
    struct outbox *outbox = g_new0(struct outbox, 1);
    outbox->supervisor = supervisor;
    outbox->stall = evtimer_new(base, on_stall, outbox);
    return outbox;
}

void outbox_free(struct outbox *outbox) {
    if (!outbox)
        return;
    outbox_use_link(outbox, NULL);
    while (outbox->unsent.head)
        g_free(g_queue_pop_head_link(&outbox->unsent)->data);
    event_free(outbox->stall);
    g_free(outbox);
}

void outbox_use_link(struct outbox *outbox, struct link *link) {
    while (outbox->sent.tail)
        g_queue_push_head_link(&outbox->unsent, g_queue_pop_tail_link(&outbox->sent));
    outbox->sent_bytes = 0;
    outbox->link = link;
    pump(outbox);
}

bool outbox_is_full(const struct outbox *outbox) {
    return outbox->bytes > FULL_BYTES;
}

bool outbox_holds_up(const struct outbox *outbox, uint64_t sequence) {
    return makes_ranks_wait(outbox) && outbox->taken_sequence < sequence;
}

void outbox_add(struct outbox *outbox, Wire__Output *output) {
    output->sequence = ++outbox->last_sequence;
    output->time = clock_read_ms(CLOCK_REALTIME);
    size_t size = message_size(&output->base);
    struct packet *packet = g_malloc(sizeof *packet + size);
    *packet = (struct packet){{.data = packet}, output->sequence, size};
    message_pack(&output->base, packet->frame);
    g_queue_push_tail_link(&outbox->unsent, &packet->node);
    outbox->bytes += packet_bytes(packet);
    pump(outbox);
}

uint64_t outbox_take_receipt(struct outbox *outbox, uint64_t sequence) {
    for (struct packet *packet;
         (packet = g_queue_peek_head(&outbox->sent)) && packet->sequence <= sequence;) {
        g_queue_unlink(&outbox->sent, &packet->node);
        outbox->taken_sequence = packet->sequence;
        outbox->bytes -= packet_bytes(packet);
        outbox->sent_bytes -= packet_bytes(packet);
        g_free(packet);
    }
    evtimer_del(outbox->stall);
    outbox->is_stalled = false;
    pump(outbox);
    return outbox->taken_sequence;
}
