/* proto/bulk/bulk.h. A transfer asks its peer's service, takes a while, and then copies between the
 * real descriptors, if both are files. There is no TLS, and no limit on connections. */
#include "proto/bulk/bulk.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "os/cleanup.h"
#include "tests/sim/seams/seams.h"

#define CONNECT_MS (5 * SECOND_MS)
#define BYTES_PER_MS 1000000

struct offer {
    const char *prefix;
    const struct bulk_service *service;
    void *context;
};

struct bulk {
    struct event_base *loop;
    uint64_t incarnation;
    int port; /* 0 unless it listens. */
    GPtrArray *offers, *transfers;
    bool is_freed;
};

struct bulk_transfer {
    struct bulk *bulk, *far;
    struct bulk_peer peer;
    struct bulk_request *request;
    int fd, far_fd;
    bulk_done_fn *done;
    void *context;
    struct bulk_result result;
    struct alarm ending; /* The caller's. */
    struct alarm step;   /* The peer's. */
    int64_t deadline_ms, began_ms, bytes_per_ms;
    const struct offer *offer;
    void *tag;
    bool is_over; /* For the caller. */
};

static GPtrArray *listening;

void bulk_begin(void) {
    listening = list_new();
}

struct bulk *bulk_new(struct event_base *base, const char *token, uint64_t incarnation) {
    struct bulk *bulk = engine_alloc(sizeof *bulk);
    *bulk = (struct bulk){base, incarnation, .offers = list_new(), list_new()};
    return bulk;
}

/* No simulated job ships files. */
struct bulk *bulk_new_to_coordinator(struct event_base *base, const char *token) {
    g_assert_not_reached();
}

void bulk_adopt(struct bulk *bulk, struct ssl_st *tls, const char *caller) {
    g_assert_not_reached();
}

void bulk_free(struct bulk *bulk) {
    if (!bulk)
        return;
    bulk->is_freed = true;
    g_ptr_array_remove(listening, bulk);
    while (bulk->transfers->len > 0)
        bulk_cancel(bulk->transfers->pdata[0]);
}

void bulk_set_key(struct bulk *bulk, const char *key) {
}

void bulk_listen(struct bulk *bulk, int fd) {
    if (bulk->port)
        return;
    bulk->port = port_of_listener(fd);
    g_ptr_array_add(listening, bulk);
}

void bulk_serve(struct bulk *bulk, const char *prefix, const struct bulk_service *service,
                void *context) {
    struct offer *offer = engine_alloc(sizeof *offer);
    *offer = (struct offer){prefix, service, context};
    g_ptr_array_add(bulk->offers, offer);
}

static uint64_t size_of(const struct bulk_request *request) {
    uint64_t size = 0;
    for (size_t i = 0; i < request->range_count; i++)
        size += request->ranges[i].length;
    return size;
}

static bool is_parted(const struct bulk_transfer *transfer) {
    const struct machine *near = transfer->bulk->loop->machine, *far = transfer->far->loop->machine;
    return near != far && is_before(MAX(near->isolated_until_ms, far->isolated_until_ms));
}

static void on_ending(void *self) {
    struct bulk_transfer *transfer = self;
    struct bulk_result *result = &transfer->result;
    if (transfer->began_ms && result->error) {
        result->elapsed_us = 1000 * (engine.now_ms - transfer->began_ms);
        result->bytes = MIN(size_of(transfer->request),
                            (uint64_t)(result->elapsed_us / 1000 * transfer->bytes_per_ms));
    }
    bulk_cancel(transfer);
    loop_enter(transfer->bulk->loop);
    transfer->done(result, transfer->context);
}

/* Unless its time runs out first. */
static void end_after(struct bulk_transfer *transfer, int64_t delay_ms, int error) {
    if (transfer->is_over)
        return;
    bool is_late = engine.now_ms + delay_ms > transfer->deadline_ms;
    transfer->result.error = is_late && error != -EHOSTUNREACH ? -ETIMEDOUT : error;
    muster_error_format(&transfer->result.why, "%s", g_strerror(-transfer->result.error));
    alarm_at(&transfer->ending, MIN(engine.now_ms + delay_ms, transfer->deadline_ms));
}

static void copy_ranges(const struct bulk_transfer *transfer) {
    const struct bulk_request *request = transfer->request;
    for (size_t i = 0; i < request->range_count && MIN(transfer->fd, transfer->far_fd) >= 0; i++) {
        const struct bulk_range *range = &request->ranges[i];
        int fds[] = {transfer->far_fd, transfer->fd}, from = request->is_send;
        off_t offsets[] = {(off_t)range->offset, (off_t)range->local_offset};
        g_autofree char *bytes = g_malloc(range->length);
        ssize_t size = pread(fds[from], bytes, range->length, offsets[from]);
        g_assert_true(size >= 0 && pwrite(fds[!from], bytes, size, offsets[!from]) == size);
    }
}

static void on_moved(void *self) {
    struct bulk_transfer *transfer = self;
    const struct offer *offer = transfer->offer;
    int error = transfer->is_over || transfer->far->is_freed || is_parted(transfer) ? -EPIPE : 0;
    if (!error) {
        copy_ranges(transfer);
        transfer->result.bytes = size_of(transfer->request);
        transfer->result.elapsed_us = 1000 * (engine.now_ms - transfer->began_ms);
    }
    muster_close(&transfer->far_fd);
    end_after(transfer, is_parted(transfer) ? BULK_IDLE_MS : roll(0, 2), error);
    if (transfer->far->is_freed || !offer->service->on_closed)
        return;
    loop_enter(transfer->far->loop);
    offer->service->on_closed(transfer->request, error, transfer->tag, offer->context);
}

static int hold_if_file(int fd) {
    struct stat info;
    return fd >= 0 && fd < FAKE_FD && fstat(fd, &info) == 0 && S_ISREG(info.st_mode)
               ? fcntl(fd, F_DUPFD_CLOEXEC, 0)
               : -1;
}

static void on_asked(void *self) {
    struct bulk_transfer *transfer = self;
    const struct bulk *far = transfer->far;
    if (transfer->is_over || far->is_freed ||
        (transfer->peer.incarnation && transfer->peer.incarnation != far->incarnation)) {
        end_after(transfer, 1, -EHOSTUNREACH);
        return;
    }
    FOR_EACH (struct offer, offer, far->offers)
        if (g_str_has_prefix(transfer->request->name, offer->prefix))
            transfer->offer = offer;
    loop_enter(far->loop);
    const struct offer *offer = transfer->offer;
    int fd = offer ? offer->service->open(transfer->request, offer->context, &transfer->tag,
                                          &transfer->result.why)
                   : -ENOENT;
    if (fd < 0) {
        transfer->result.refusal = fd;
        end_after(transfer, 1, -EREMOTE);
        return;
    }
    transfer->far_fd = hold_if_file(fd);
    transfer->began_ms = engine.now_ms;
    bool is_throttled = is_before(MAX(transfer->bulk->loop->machine->throttled_until_ms,
                                      far->loop->machine->throttled_until_ms));
    transfer->bytes_per_ms =
        is_throttled ? BYTES_PER_MS / 100 : roll(BYTES_PER_MS / 2, BYTES_PER_MS);
    int64_t takes_ms = roll(1, 3) + (int64_t)size_of(transfer->request) / transfer->bytes_per_ms;
    end_after(transfer, takes_ms + BULK_IDLE_MS, -ETIMEDOUT);
    transfer->step.fire = on_moved;
    alarm_after(&transfer->step, takes_ms);
}

static void release(void *self) {
    struct bulk_transfer *transfer = self;
    muster_close(&transfer->far_fd);
    g_free(transfer->request);
}

struct bulk_transfer *bulk_start(struct bulk *bulk, const struct bulk_peer *peer,
                                 const struct bulk_request *request, int fd, int64_t timeout_ms,
                                 bulk_done_fn *done, void *context) {
    struct bulk_transfer *transfer = engine_alloc(sizeof *transfer);
    *transfer = (struct bulk_transfer){
        bulk,
        NULL,
        *peer,
        bulk_request_copy(request),
        hold_if_file(fd),
        -1,
        done,
        context,
        .ending = {on_ending, transfer, bulk->loop->actor},
        .deadline_ms = engine.now_ms + timeout_ms,
    };
    engine_defer(release, transfer);
    g_ptr_array_add(bulk->transfers, transfer);
    g_assert_true(bulk_request_check(request, &transfer->result.why) == 0);
    FOR_EACH (struct bulk, far, listening)
        if (far->port == peer->endpoint.port &&
            g_str_equal(far->loop->machine->address, peer->endpoint.host))
            transfer->far = far;
    if (!transfer->far || is_parted(transfer)) {
        end_after(transfer, chance(50) ? 1 : CONNECT_MS, -EHOSTUNREACH);
        return transfer;
    }
    end_after(transfer, BULK_IDLE_MS, -EHOSTUNREACH);
    transfer->step = (struct alarm){on_asked, transfer, transfer->far->loop->actor};
    alarm_after(&transfer->step, roll(1, 1 + (int)world.latency_ms));
    return transfer;
}

void bulk_cancel(struct bulk_transfer *transfer) {
    if (!transfer)
        return;
    g_assert(!transfer->is_over);
    transfer->is_over = true;
    alarm_stop(&transfer->ending);
    muster_close(&transfer->fd);
    g_ptr_array_remove(transfer->bulk->transfers, transfer);
}
