#include "worker/transfer/link_rate.h"

#include <errno.h>
#include <fcntl.h>

#include "os/cleanup.h"
#include "worker/transfer/transfer_port.h"
#include "worker/uplink.h"

#define OBJECT_NAME "zeros"

struct link_rate {
    struct agent_services *services;
    int fd; /* It reads as zeros, and drops what is written. Opened when it is first needed. */
    GPtrArray *fetches;
};

struct fetch {
    struct link_rate *rate;
    uint64_t id;
};

static int zeros(struct link_rate *rate) {
    return rate->fd >= 0 ? rate->fd : (rate->fd = open("/dev/zero", O_RDWR | O_CLOEXEC));
}

static int open_object(const struct bulk_request *request, void *rate, void **ret_tag,
                       struct muster_error *err) {
    int fd = zeros(rate);
    return fd >= 0 ? fd : muster_error_errno(err, errno, "cannot open /dev/zero");
}

struct link_rate *link_rate_new(struct agent_services *services) {
    static const struct bulk_service service = {open_object};
    struct link_rate *rate = g_new(struct link_rate, 1);
    *rate = (struct link_rate){services, -1, g_ptr_array_new_with_free_func(g_free)};
    bulk_serve(services->bulk, OBJECT_NAME, &service, rate);
    return rate;
}

void link_rate_free(struct link_rate *rate) {
    if (!rate)
        return;
    g_ptr_array_unref(rate->fetches);
    muster_close(&rate->fd);
    g_free(rate);
}

/* What has come by the end of the time shows the rate as well as the whole would. */
static void on_fetched(const struct bulk_result *result, void *self) {
    struct fetch *fetch = self;
    Wire__Findings findings = WIRE__FINDINGS__INIT;
    findings.step = WIRE__EXAMINE__STEP__MEASURE;
    findings.id = fetch->id;
    if (result->error == 0 || result->error == -ETIMEDOUT) {
        findings.bytes = result->bytes;
        findings.elapsed_us = result->elapsed_us;
    } else if (result->error == -EHOSTUNREACH) {
        findings.transfer_error = (char *)result->why.message;
    }
    uplink_send(fetch->rate->services->uplink, &findings.base);
    g_ptr_array_remove(fetch->rate->fetches, fetch);
}

void link_rate_measure(struct link_rate *rate, const Wire__Examine *order) {
    if (!order->source)
        return;
    struct fetch *fetch = g_memdup2(&(struct fetch){rate, order->id}, sizeof *fetch);
    g_ptr_array_add(rate->fetches, fetch);
    struct bulk_peer source = bulk_peer_from_wire(order->source);
    struct bulk_range range = {.length = order->bytes};
    struct bulk_request request = {.name = OBJECT_NAME, .ranges = &range, .range_count = 1};
    bulk_start(rate->services->bulk, &source, &request, zeros(rate),
               CLAMP(order->timeout, 0, MINUTE_MS), on_fetched, fetch);
}
