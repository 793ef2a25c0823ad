/* The end of a bulk transfer that dials. server.c is the other. */
#include "proto/bulk/bulk.h"

#include <errno.h>
#include <stdatomic.h>

#include "common/text.h"
#include "os/background.h"
#include "os/clock.h"
#include "proto/bulk.pb-c.h"
#include "proto/bulk/server.h"
#include "proto/bulk/stream.h"
#include "proto/link.h"
#include "proto/message.h"
#include "proto/tls.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Wire__Bulk__Answer, message_free)

#define PURPOSE "muster-bulk"

struct bulk {
    struct event_base *base;
    SSL_CTX *tls;
    struct bulk_server *server;
    GQueue transfers; /* In the order in which they get their turn. */
    unsigned running;
};

/* The loop and its thread each hold a reference. */
struct bulk_transfer {
    struct bulk *bulk;
    struct bulk_peer peer;
    struct bulk_request *request;
    struct bulk_stream *stream;
    bulk_done_fn *done;
    void *context;
    struct event *deadline;
    struct background *thread;
    bool is_waiting;
    atomic_bool has_reached;
    struct bulk_result result; /* The thread's, while it has one. */
};

static void transfer_clear(void *self) {
    struct bulk_transfer *transfer = self;
    bulk_stream_free(transfer->stream);
    g_free(transfer->request);
}

static void transfer_release(void *transfer) {
    g_atomic_rc_box_release_full(transfer, transfer_clear);
}

static int take_answer(struct bulk_transfer *transfer, struct muster_error *err) {
    g_autoptr(GBytes) body = NULL;
    int r = bulk_stream_read_frame(transfer->stream, &body, err);
    if (r < 0)
        return r;
    g_autoptr(Wire__Bulk__Answer) answer =
        wire__bulk__answer__unpack(NULL, g_bytes_get_size(body), g_bytes_get_data(body, NULL));
    if (!answer)
        return muster_error_set(err, -EPIPE, "it sent bytes that are not a valid answer");
    g_autofree char *refusal = text_one_line(answer->refusal);
    transfer->result.refusal = -(int)MIN(answer->refusal_errno, INT_MAX);
    if (*answer->refusal)
        return muster_error_set(err, answer->is_another_agent ? -EHOSTUNREACH : -EREMOTE, "%s",
                                refusal);
    return 0;
}

static int converse(struct bulk_transfer *transfer, struct muster_error *err) {
    struct bulk_stream *stream = transfer->stream;
    if (bulk_stream_dial(stream, &transfer->peer.endpoint, err) < 0 ||
        bulk_stream_shake_hands(stream, err) < 0)
        return -EHOSTUNREACH;
    transfer->has_reached = true;
    g_autoptr(GBytes) request = bulk_request_pack(transfer->request, transfer->peer.incarnation);
    int r = bulk_stream_write_frame(stream, request, err);
    r = r ?: take_answer(transfer, err);
    r = r ?: bulk_stream_move(stream, transfer->request, err);
    return r == 0 && transfer->request->is_send ? take_answer(transfer, err) : r;
}

static void run(void *self) {
    struct bulk_transfer *transfer = self;
    transfer->result.error = converse(transfer, &transfer->result.why);
}

static void conclude(struct bulk_transfer *transfer, struct bulk_result result) {
    bulk_done_fn *done = transfer->done;
    void *context = transfer->context;
    result.bytes = bulk_stream_progress(transfer->stream, &result.elapsed_us);
    bulk_cancel(transfer);
    done(&result, context);
}

static void on_run(void *self) {
    struct bulk_transfer *transfer = self;
    transfer->thread = NULL;
    transfer->bulk->running--;
    conclude(transfer, transfer->result);
}

static void on_deadline(evutil_socket_t fd, short what, void *self) {
    struct bulk_transfer *transfer = self;
    if (!transfer->thread && transfer->result.error)
        conclude(transfer, transfer->result);
    else if (transfer->thread && !transfer->has_reached)
        conclude(transfer, (struct bulk_result){-EHOSTUNREACH, {"Connection timed out"}});
    else
        conclude(transfer, (struct bulk_result){-ETIMEDOUT, {"the time for it ran out"}});
}

static void fail_soon(struct bulk_transfer *transfer) {
    transfer->result.error = -EIO;
    timer_after(transfer->deadline, 0);
}

static void start_waiting(struct bulk *bulk) {
    static const struct background_task task = {run, on_run, transfer_release};
    for (GList *at = bulk->transfers.head; at && bulk->running < BULK_CONNECTIONS; at = at->next) {
        struct bulk_transfer *transfer = at->data;
        if (!transfer->is_waiting)
            continue;
        transfer->is_waiting = false;
        transfer->thread = background_start(bulk->base, &task, g_atomic_rc_box_acquire(transfer),
                                            &transfer->result.why);
        if (transfer->thread)
            bulk->running++;
        else
            fail_soon(transfer);
    }
}

struct bulk_transfer *bulk_start(struct bulk *bulk, const struct bulk_peer *peer,
                                 const struct bulk_request *request, int fd, int64_t timeout_ms,
                                 bulk_done_fn *done, void *context) {
    struct bulk_transfer *transfer = g_atomic_rc_box_new0(struct bulk_transfer);
    *transfer = (struct bulk_transfer){
        bulk,
        *peer,
        bulk_request_copy(request),
        bulk_stream_new(bulk->tls, -1),
        done,
        context,
        evtimer_new(bulk->base, on_deadline, transfer),
    };
    g_queue_push_tail(&bulk->transfers, transfer);
    struct muster_error *err = &transfer->result.why;
    transfer->is_waiting = bulk_request_check(request, err) == 0 &&
                           bulk_request_check_file(request, fd, true, err) == 0 &&
                           bulk_stream_set_file(transfer->stream, fd, err) == 0;
    if (!transfer->is_waiting)
        fail_soon(transfer);
    else if (timeout_ms < NEVER)
        timer_after(transfer->deadline, timeout_ms);
    start_waiting(bulk);
    return transfer;
}

static void drop(void *self) {
    struct bulk_transfer *transfer = self;
    bulk_stream_cut(transfer->stream);
    transfer->bulk->running -= transfer->thread != NULL;
    background_abandon(transfer->thread);
    event_free(transfer->deadline);
    transfer_release(transfer);
}

void bulk_cancel(struct bulk_transfer *transfer) {
    if (!transfer)
        return;
    struct bulk *bulk = transfer->bulk;
    g_queue_remove(&bulk->transfers, transfer);
    drop(transfer);
    start_waiting(bulk);
}

struct bulk *bulk_new(struct event_base *base, const char *token, uint64_t incarnation) {
    struct bulk *bulk = g_new(struct bulk, 1);
    SSL_CTX *tls = tls_context_new(token, PURPOSE);
    *bulk = (struct bulk){base, tls, bulk_server_new(base, tls, incarnation)};
    return bulk;
}

struct bulk *bulk_new_to_coordinator(struct event_base *base, const char *token) {
    struct bulk *bulk = g_new(struct bulk, 1);
    SSL_CTX *tls = tls_context_new(token, LINK_PURPOSE);
    tls_context_ask_for_transfers(tls);
    *bulk = (struct bulk){base, tls, bulk_server_new(base, tls, 0)};
    return bulk;
}

void bulk_free(struct bulk *bulk) {
    if (!bulk)
        return;
    g_queue_clear_full(&bulk->transfers, drop);
    bulk_server_free(bulk->server);
    SSL_CTX_free(bulk->tls);
    g_free(bulk);
}

void bulk_set_key(struct bulk *bulk, const char *key) {
    SSL_CTX_free(bulk->tls);
    bulk->tls = tls_context_new(key, PURPOSE);
    bulk_server_set_tls(bulk->server, bulk->tls);
}

void bulk_listen(struct bulk *bulk, int fd) {
    bulk_server_listen(bulk->server, fd);
}

void bulk_adopt(struct bulk *bulk, SSL *tls, const char *caller) {
    bulk_server_adopt(bulk->server, tls, caller);
}

void bulk_serve(struct bulk *bulk, const char *prefix, const struct bulk_service *service,
                void *context) {
    bulk_server_add(bulk->server, prefix, service, context);
}
