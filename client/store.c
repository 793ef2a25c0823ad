#include "client/store.h"

#include <errno.h>
#include <limits.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/base.h"

struct connection {
    int fd;
    bool is_busy, is_aborted;
    struct connection *next;
};

struct store {
    pthread_mutex_t lock;
    bool has_generation, is_aborted;
    char address[NI_MAXHOST], port[8];
    int rank, world_size;
    uint64_t barriers;
    struct connection *connections;
};

struct store *store_new(void) {
    struct store *store = calloc(1, sizeof *store);
    if (store)
        pthread_mutex_init(&store->lock, NULL);
    return store;
}

static void drop(struct store *store, struct connection *connection) {
    struct connection **link = &store->connections;
    while (*link != connection)
        link = &(*link)->next;
    *link = connection->next;
    /* Closing alone would not end it while a forked child has a copy. */
    shutdown(connection->fd, SHUT_RDWR);
    close(connection->fd);
    free(connection);
}

void store_abort(struct store *store) {
    HOLD(&store->lock);
    store->is_aborted = true;
    for (struct connection *each = store->connections, *next; each; each = next) {
        next = each->next;
        each->is_aborted = true;
        if (each->is_busy)
            shutdown(each->fd, SHUT_RDWR);
        else
            drop(store, each);
    }
}

void store_free(struct store *store) {
    if (store)
        store_abort(store);
    free(store);
}

void store_enter(struct store *store, const struct muster_view *view) {
    HOLD(&store->lock);
    store->has_generation = true;
    store->is_aborted = false;
    snprintf(store->address, sizeof store->address, "%s", view->store_address);
    snprintf(store->port, sizeof store->port, "%u", (uint16_t)view->store_port);
    store->rank = view->rank;
    store->world_size = view->world_size;
    store->barriers = 0;
}

/* Returns a socket that is still connecting. */
static int dial(const struct store *store) {
    struct addrinfo *address;
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM,
                             .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV};
    if (getaddrinfo(store->address, store->port, &hints, &address) != 0)
        return failure(-EINVAL, "the store's address, %s, is not numeric", store->address);
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    int r = fd;
    if (fd < 0 || (connect(fd, address->ai_addr, address->ai_addrlen) < 0 && errno != EINPROGRESS))
        r = system_failure(-errno, "cannot connect to the store");
    else
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (r < 0 && fd >= 0)
        close(fd);
    freeaddrinfo(address);
    return r;
}

/* Returns 1 if the connection is a new one. */
static int take_connection(struct store_call *call) {
    struct store *store = call->store;
    HOLD(&store->lock);
    if (!store->has_generation)
        return failure(-ENOTCONN, NO_GENERATION);
    if (store->is_aborted)
        return failure(-ECONNABORTED, GENERATION_OVER);
    call->rank = store->rank;
    call->world_size = store->world_size;
    for (struct connection *each = store->connections; each; each = each->next) {
        if (!each->is_busy) {
            each->is_busy = true;
            call->connection = each;
            return 0;
        }
    }
    int fd = dial(store);
    if (fd < 0)
        return fd;
    call->connection = malloc(sizeof *call->connection);
    if (!call->connection) {
        close(fd);
        return out_of_memory();
    }
    *call->connection = (struct connection){fd, .is_busy = true, .next = store->connections};
    store->connections = call->connection;
    return 1;
}

struct store_call store_call(struct store *store, int64_t timeout_ms) {
    bool is_timed = timeout_ms >= 0 && timeout_ms < INT64_MAX / 2;
    struct store_call call = {.store = store, .deadline_ms = is_timed ? now_ms() + timeout_ms : -1};
    int r = take_connection(&call);
    if (!call.connection)
        call.status = r;
    else if (r > 0)
        store_send(&call, &(struct c10d_request){C10D_VALIDATE, .number = C10D_MAGIC});
    return call;
}

static int await_socket(const struct store_call *call, short events) {
    int64_t left_ms = call->deadline_ms < 0 ? INT_MAX : call->deadline_ms - now_ms();
    if (left_ms < 0)
        return failure(-ETIMEDOUT, "timed out waiting in the store");
    struct pollfd socket = {.fd = call->connection->fd, .events = events};
    poll(&socket, 1, left_ms < INT_MAX ? (int)left_ms + 1 : INT_MAX);
    return 0;
}

static void transfer(struct store_call *call, short direction, uint8_t *data, size_t size) {
    for (size_t done = 0; call->status == 0 && done < size;) {
        int fd = call->connection->fd;
        ssize_t count = direction == POLLOUT ? send(fd, data + done, size - done, MSG_NOSIGNAL)
                                             : recv(fd, data + done, size - done, 0);
        if (count > 0)
            done += count;
        else if (count == 0)
            call->status = failure(-ECONNRESET, "the store closed the connection");
        else if (errno == EAGAIN || errno == EINTR)
            call->status = await_socket(call, direction);
        else
            call->status = system_failure(-errno, "lost the connection to the store");
    }
}

void store_send(struct store_call *call, const struct c10d_request *request) {
    if (call->status < 0)
        return;
    size_t size = c10d_encode(request, NULL, 0);
    uint8_t *encoded = malloc(size);
    if (!encoded) {
        call->status = out_of_memory();
        return;
    }
    c10d_encode(request, encoded, size);
    transfer(call, POLLOUT, encoded, size);
    free(encoded);
}

void store_receive(struct store_call *call, void *out, size_t size) {
    transfer(call, POLLIN, out, size);
}

uint64_t store_next_barrier(struct store_call *call) {
    HOLD(&call->store->lock);
    /* A call that began in an earlier generation must not use up a number of this one. */
    return call->connection && !call->connection->is_aborted ? call->store->barriers++ : 0;
}

int store_finish(struct store_call *call) {
    struct connection *connection = call->connection;
    if (!connection)
        return call->status;
    HOLD(&call->store->lock);
    if (call->status < 0 && connection->is_aborted)
        call->status = failure(-ECONNABORTED, GENERATION_OVER);
    connection->is_busy = false;
    /* After a failure a reply may still be on its way. Hanging up also cancels a wait. */
    if (call->status < 0 || connection->is_aborted)
        drop(call->store, connection);
    return call->status;
}
