#include "worker/checks/diagnostics.h"

#include "common/each.h"
#include "os/clock.h"
#include "os/disk/late_write.h"
#include "os/log/queue.h"
#include "os/process.h"
#include "os/random.h"
#include "worker/checks/reach.h"
#include "worker/machine/gpus.h"
#include "worker/transfer/link_rate.h"
#include "worker/transfer/transfer_port.h"
#include "worker/uplink.h"

/* In case the coordinator never says that it is over. */
#define LIFETIME_MS MINUTE_MS

struct diagnostics {
    struct agent_services *services;
    GPtrArray *running; /* It is one of them. */
    uint64_t id;
    struct reach_listener *probe;
    struct event *expiry;
    Wire__Examine *order; /* To dial. Results are written into its probes. */
    GPtrArray *calls;
    size_t calls_left;
};

void diagnostics_free(void *self) {
    struct diagnostics *diagnostics = self;
    reach_listener_free(diagnostics->probe);
    event_free(diagnostics->expiry);
    g_ptr_array_unref(diagnostics->calls);
    message_free(diagnostics->order);
    g_free(diagnostics);
}

static void end(evutil_socket_t fd, short what, void *self) {
    struct diagnostics *diagnostics = self;
    g_ptr_array_remove(diagnostics->running, diagnostics);
}

static Wire__Resources describe_resources(void) {
    struct resources found = resources_read();
    Wire__Resources described = WIRE__RESOURCES__INIT;
    described.shm_size = found.shm.size;
    described.shm_free = found.shm.free;
    described.lockable = found.lockable_bytes;
    described.has_rdma = found.has_rdma;
    described.disk_wait = late_write_wait_ms();
    described.stderr_wait = log_queue_wait_ms();
    return described;
}

static void begin(struct agent_services *services, GPtrArray *running, const Wire__Examine *order) {
    struct diagnostics *diagnostics = g_new(struct diagnostics, 1);
    *diagnostics = (struct diagnostics){
        services,
        running,
        order->id,
        .expiry = evtimer_new(services->base, end, diagnostics),
        .calls = g_ptr_array_new_with_free_func(reach_call_free),
    };
    timer_after(diagnostics->expiry, LIFETIME_MS);
    g_ptr_array_add(running, diagnostics);

    struct muster_error err = {""};
    uint16_t port = 0;
    uint64_t mark = random_id();
    diagnostics->probe = reach_listen(services->base, order->address, mark,
                                      services->options->store_allow, &port, &err);
    transfer_port_open_at(services->transfer_port, order->address);

    Wire__Findings findings = WIRE__FINDINGS__INIT;
    findings.id = order->id;
    findings.step = order->step;
    findings.version = MUSTER_VERSION;
    findings.rank_descriptors = descriptor_limit_inherited();
    findings.gpu_problem = empty_if_null(gpus_problem(services->gpus));
    findings.listen_error = diagnostics->probe ? "" : err.message;
    findings.port = port;
    findings.mark = mark;
    Wire__Resources resources = describe_resources();
    findings.resources = &resources;
    uplink_send(services->uplink, &findings.base);
}

static void on_dialled(void *self) {
    struct diagnostics *diagnostics = self;
    if (--diagnostics->calls_left > 0)
        return;
    Wire__Findings findings = WIRE__FINDINGS__INIT;
    findings.id = diagnostics->id;
    findings.step = diagnostics->order->step;
    findings.probes = diagnostics->order->probes;
    findings.n_probes = diagnostics->order->n_probes;
    uplink_send(diagnostics->services->uplink, &findings.base);
}

static void dial_all(struct diagnostics *diagnostics, const Wire__Examine *order) {
    diagnostics->order = message_copy(&order->base);
    diagnostics->calls_left = order->n_probes;
    for (size_t i = 0; i < order->n_probes; i++)
        g_ptr_array_add(diagnostics->calls,
                        reach_dial(diagnostics->services->base, diagnostics->order->probes[i],
                                   CLAMP(order->timeout, 0, LIFETIME_MS), on_dialled, diagnostics));
}

void diagnostics_obey(struct agent_services *services, GPtrArray *running,
                      const Wire__Examine *order) {
    struct diagnostics *diagnostics = NULL;
    FOR_EACH (struct diagnostics, each, running)
        if (each->id == order->id)
            diagnostics = each;
    if (order->step == WIRE__EXAMINE__STEP__MEASURE)
        link_rate_measure(services->link_rate, order);
    else if (!diagnostics && order->step == WIRE__EXAMINE__STEP__LISTEN)
        begin(services, running, order);
    else if (diagnostics && !diagnostics->order && order->step == WIRE__EXAMINE__STEP__DIAL)
        dial_all(diagnostics, order);
    else if (diagnostics && order->step == WIRE__EXAMINE__STEP__END)
        end(-1, 0, diagnostics);
}
