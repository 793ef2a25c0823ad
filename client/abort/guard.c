#include "client/abort/guard.h"

#include <errno.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdlib.h>

#include "client/abort/sockets.h"
#include "client/base.h"

#define SWEEP_INTERVAL_MS 5
#define GENTLE_SWEEPS 100

struct guard {
    pthread_mutex_t lock;
    bool has_generation, is_aborted;
    int depth;                     /* Of begins that have had no end. */
    struct socket_set older;       /* Open at the outermost begin. */
    struct socket_set guarded;     /* Of this generation. */
    struct socket_set interrupted; /* By sweeps, which come back again and again. */
    struct thread sweeper;
};

struct guard *guard_new(void) {
    struct guard *guard = calloc(1, sizeof *guard);
    if (guard)
        pthread_mutex_init(&guard->lock, NULL);
    return guard;
}

/* Ports in this range belong to services. A transport lets the kernel choose. */
static bool is_service_port(uint16_t port) {
    return port > 0 && port < IPPORT_RESERVED;
}

static bool came_through_older_listener(const struct guard *guard,
                                        const struct tcp_socket *socket) {
    for (size_t i = 0; i < guard->older.count; i++) {
        const struct tcp_socket *older = &guard->older.items[i];
        if (older->is_listening && older->port == socket->port &&
            !socket_set_has(&guard->guarded, older->inode))
            return true;
    }
    return false;
}

static bool may_be_the_transports(const struct guard *guard, const struct tcp_socket *socket) {
    return (socket->is_listening || socket->peer_port != 0) &&
           !socket_set_has(&guard->older, socket->inode) && !is_service_port(socket->port) &&
           !is_service_port(socket->peer_port) && !came_through_older_listener(guard, socket);
}

static int adopt_new_sockets(struct guard *guard) {
    struct socket_set open = {0};
    int r = socket_set_scan(&open);
    for (size_t i = 0; r == 0 && i < open.count; i++)
        if (may_be_the_transports(guard, &open.items[i]))
            r = socket_set_add(&guard->guarded, &open.items[i]);
    socket_set_clear(&open);
    return r;
}

/* Gloo ends the process if a connection is wholly closed before it has noticed that it is made. So
 * a gentle sweep wakes only the readers of those that may be so young. */
static void sweep(struct guard *guard, bool is_gentle) {
    if (guard->depth > 0)
        adopt_new_sockets(guard);
    for (size_t i = 0; i < guard->guarded.count; i++) {
        const struct tcp_socket *socket = &guard->guarded.items[i];
        /* Once the transport is connected, nobody waits on a listener. */
        if ((socket->is_listening && guard->depth == 0) ||
            socket_set_has(&guard->interrupted, socket->inode))
            continue;
        bool is_young = guard->depth > 0 && !socket_set_has(&guard->older, socket->inode);
        socket_interrupt(socket, is_gentle && is_young ? SHUT_RD : SHUT_RDWR);
        socket_set_add(&guard->interrupted, socket);
    }
}

/* A transport that is still connecting goes on making sockets after the abort. */
static void *sweep_until_end(void *context) {
    struct guard *guard = context;
    for (int64_t sweeps = 0;; sweeps++) {
        poll(NULL, 0, SWEEP_INTERVAL_MS);
        HOLD(&guard->lock);
        if (guard->depth == 0)
            return NULL;
        if (sweeps == GENTLE_SWEEPS)
            socket_set_clear(&guard->interrupted);
        sweep(guard, sweeps < GENTLE_SWEEPS);
    }
}

void guard_abort(struct guard *guard) {
    HOLD(&guard->lock);
    guard->is_aborted = true;
    sweep(guard, true);
    if (guard->depth > 0)
        thread_start(&guard->sweeper, "muster-sweeper", sweep_until_end, guard);
}

static void forget(struct guard *guard) {
    pthread_mutex_lock(&guard->lock);
    guard->depth = 0;
    socket_set_clear(&guard->older);
    socket_set_clear(&guard->guarded);
    socket_set_clear(&guard->interrupted);
    pthread_mutex_unlock(&guard->lock);
    thread_finish(&guard->sweeper);
}

void guard_enter(struct guard *guard) {
    forget(guard);
    HOLD(&guard->lock);
    guard->has_generation = true;
    guard->is_aborted = false;
}

void guard_free(struct guard *guard) {
    if (guard)
        forget(guard);
    free(guard);
}

int guard_begin(struct guard *guard) {
    HOLD(&guard->lock);
    if (!guard->has_generation)
        return failure(-ENOTCONN, NO_GENERATION);
    if (guard->is_aborted)
        return failure(-ECONNABORTED, GENERATION_OVER);
    if (guard->depth == 0) {
        socket_set_clear(&guard->older);
        int r = socket_set_scan(&guard->older);
        if (r < 0)
            return r;
    }
    guard->depth++;
    return 0;
}

int guard_end(struct guard *guard) {
    HOLD(&guard->lock);
    if (guard->depth == 0)
        return failure(-EINVAL, "muster_guard_end has no muster_guard_begin in this generation");
    if (guard->is_aborted)
        sweep(guard, true);
    int r = guard->is_aborted ? failure(-ECONNABORTED, GENERATION_OVER) : adopt_new_sockets(guard);
    guard->depth--;
    return r;
}
