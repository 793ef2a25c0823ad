#include "proto/bulk/server.h"

#include <errno.h>

#include "common/each.h"
#include "os/background.h"
#include "os/clock.h"
#include "os/listener.h"
#include "os/log.h"
#include "os/socket.h"
#include "proto/bulk.pb-c.h"
#include "proto/bulk/stream.h"

/* For a caller to prove the token and make its request. It has less while others wait. */
#define REQUEST_MS (10 * SECOND_MS)
#define CROWDED_REQUEST_MS (2 * SECOND_MS)

struct offer {
    const char *prefix;
    const struct bulk_service *service;
    void *context;
};

struct bulk_server {
    struct event_base *base;
    SSL_CTX *tls;
    uint64_t incarnation;
    GPtrArray *listeners, *offers, *callers;
    struct event *expiry;
    struct log_throttle complaints;
};

/* It goes through three steps on threads: take_request, move, and send_answer. Its server and its
 * thread each hold a reference. */
struct caller {
    struct bulk_server *server;
    struct bulk_stream *stream;
    struct address_text address;
    char *name;
    bool is_excess;
    struct background *step;
    int64_t waits_since_ms; /* For its request. NEVER once that is over. */

    struct bulk_request *request;
    uint64_t meant_for;
    bool is_for_another;
    const struct offer *offer; /* While its object is open. */
    void *tag;
    int error;
    struct muster_error why;
};

static void caller_clear(void *self) {
    struct caller *caller = self;
    bulk_stream_free(caller->stream);
    g_free(caller->request);
    g_free(caller->name);
}

static void caller_release(void *caller) {
    g_atomic_rc_box_release_full(caller, caller_clear);
}

static void caller_drop(void *self) {
    struct caller *caller = self;
    bulk_stream_cut(caller->stream);
    background_abandon(caller->step);
    caller_release(caller);
}

static bool is_full(const struct bulk_server *server) {
    return server->callers->len >= BULK_CONNECTIONS;
}

/* Whoever finds it full waits in the kernel's queue. */
static void review(struct bulk_server *server) {
    int64_t oldest_ms = NEVER;
    FOR_EACH (struct caller, caller, server->callers)
        oldest_ms = MIN(oldest_ms, caller->waits_since_ms);
    int64_t allowed_ms = is_full(server) ? CROWDED_REQUEST_MS : REQUEST_MS;
    timer_at(server->expiry, oldest_ms == NEVER ? NEVER : oldest_ms + allowed_ms);
    FOR_EACH (struct listener, listener, server->listeners)
        listener_hold(listener, is_full(server) ? DAY_MS : 0);
}

static void on_expiry(evutil_socket_t fd, short what, void *self) {
    struct bulk_server *server = self;
    int64_t due_ms = clock_now_ms() - (is_full(server) ? CROWDED_REQUEST_MS : REQUEST_MS);
    for (guint i = server->callers->len; i-- > 0;)
        if (((struct caller *)server->callers->pdata[i])->waits_since_ms <= due_ms)
            g_ptr_array_remove_index(server->callers, i);
    review(server);
}

static void close_object(struct caller *caller) {
    const struct offer *offer = g_steal_pointer(&caller->offer);
    if (offer && offer->service->on_closed)
        offer->service->on_closed(caller->request, caller->error, caller->tag, offer->context);
}

static void finish(void *self) {
    struct caller *caller = self;
    struct bulk_server *server = caller->server;
    caller->step = NULL;
    close_object(caller);
    g_ptr_array_remove(server->callers, caller);
    review(server);
}

static void begin_step(struct caller *caller, const struct background_task *task) {
    struct muster_error err;
    struct background *step =
        background_start(caller->server->base, task, g_atomic_rc_box_acquire(caller), &err);
    if ((caller->step = step))
        return;
    caller->error = -EAGAIN;
    finish(caller);
}

static int answer(struct caller *caller) {
    Wire__Bulk__Answer wire = WIRE__BULK__ANSWER__INIT;
    wire.is_another_agent = caller->is_for_another;
    wire.refusal_errno = -caller->error;
    if (caller->error)
        wire.refusal = *caller->why.message ? caller->why.message : "it gives no reason";
    uint8_t *packed = g_malloc(wire__bulk__answer__get_packed_size(&wire));
    g_autoptr(GBytes) body = g_bytes_new_take(packed, wire__bulk__answer__pack(&wire, packed));
    return bulk_stream_write_frame(caller->stream, body, &caller->why);
}

static void send_answer(void *caller) {
    answer(caller);
}

static const struct background_task answering = {send_answer, finish, caller_release};

static void move(void *self) {
    struct caller *caller = self;
    caller->error =
        answer(caller) ?: bulk_stream_move(caller->stream, caller->request, &caller->why);
}

static void on_moved(void *self) {
    struct caller *caller = self;
    close_object(caller);
    if (caller->request->is_send && !caller->error)
        begin_step(caller, &answering);
    else
        finish(caller);
}

static const struct offer *find_offer(const struct bulk_server *server, const char *name) {
    FOR_EACH (struct offer, offer, server->offers)
        if (g_str_has_prefix(name, offer->prefix))
            return offer;
    return NULL;
}

static int open_object(struct caller *caller) {
    struct muster_error *err = &caller->why;
    caller->is_for_another = caller->meant_for && caller->meant_for != caller->server->incarnation;
    if (caller->is_for_another)
        return muster_error_set(err, -ESTALE, "another agent answers there");
    if (caller->is_excess)
        return muster_error_set(err, -EBUSY, "it is busy with other transfers");
    caller->request->caller = caller->name;
    const struct offer *offer = find_offer(caller->server, caller->request->name);
    if (!offer)
        return muster_error_set(err, -ENOENT, "it has no %s", caller->request->name);
    int fd = offer->service->open(caller->request, offer->context, &caller->tag, err);
    if (fd < 0)
        return fd;
    caller->offer = offer;
    return bulk_request_check_file(caller->request, fd, false, err)
               ?: bulk_stream_set_file(caller->stream, fd, err);
}

static void take_request(void *self) {
    struct caller *caller = self;
    g_autoptr(GBytes) packed = NULL;
    if (bulk_stream_shake_hands(caller->stream, &caller->why) == 0 &&
        bulk_stream_read_frame(caller->stream, &packed, &caller->why) == 0)
        caller->request = bulk_request_parse(packed, &caller->meant_for, &caller->why);
}

static void on_request(void *self) {
    static const struct background_task moving = {move, on_moved, caller_release};
    struct caller *caller = self;
    caller->waits_since_ms = NEVER;
    if (!caller->request) {
        log_throttled(&caller->server->complaints, "no transfer with %s: %s", caller->address.text,
                      caller->why.message);
        finish(caller);
    } else if ((caller->error = open_object(caller)) < 0) {
        close_object(caller);
        begin_step(caller, &answering);
    } else {
        begin_step(caller, &moving);
    }
}

static void add_caller(struct bulk_server *server, struct caller known) {
    static const struct background_task asking = {take_request, on_request, caller_release};
    struct caller *caller = g_atomic_rc_box_dup(sizeof known, &known);
    caller->server = server;
    caller->waits_since_ms = clock_now_ms();
    g_ptr_array_add(server->callers, caller);
    begin_step(caller, &asking);
    review(server);
}

static void on_accept(int fd, const struct sockaddr *peer, void *self) {
    struct bulk_server *server = self;
    add_caller(server,
               (struct caller){.stream = bulk_stream_new(server->tls, fd), address_format(peer)});
}

void bulk_server_adopt(struct bulk_server *server, SSL *tls, const char *name) {
    add_caller(server, (struct caller){.stream = bulk_stream_adopt(tls),
                                       socket_peer_address(SSL_get_fd(tls)),
                                       g_strdup(name),
                                       is_full(server)});
}

struct bulk_server *bulk_server_new(struct event_base *base, SSL_CTX *tls, uint64_t incarnation) {
    struct bulk_server *server = g_new(struct bulk_server, 1);
    *server = (struct bulk_server){
        base,
        tls,
        incarnation,
        g_ptr_array_new_with_free_func((GDestroyNotify)listener_free),
        g_ptr_array_new_with_free_func(g_free),
        g_ptr_array_new_with_free_func(caller_drop),
        evtimer_new(base, on_expiry, server),
    };
    return server;
}

void bulk_server_free(struct bulk_server *server) {
    g_ptr_array_unref(server->callers);
    g_ptr_array_unref(server->offers);
    g_ptr_array_unref(server->listeners);
    event_free(server->expiry);
    g_free(server);
}

void bulk_server_set_tls(struct bulk_server *server, SSL_CTX *tls) {
    server->tls = tls;
}

void bulk_server_listen(struct bulk_server *server, int fd) {
    g_ptr_array_add(server->listeners, listener_new(server->base, fd, on_accept, server));
}

void bulk_server_add(struct bulk_server *server, const char *prefix,
                     const struct bulk_service *service, void *context) {
    struct offer offer = {prefix, service, context};
    g_ptr_array_add(server->offers, g_memdup2(&offer, sizeof offer));
}
