#include "proto/link/socket_bio.h"

#include <errno.h>
#include <glib.h>
#include <sys/socket.h>

#include "os/cleanup.h"

#define FETCH_BYTES 4096

void bio_socket_fetch(struct bio_socket *socket) {
    char bytes[FETCH_BYTES];
    ssize_t size = socket->fetched ? 0 : recv(socket->fd, bytes, sizeof bytes, 0);
    if (size <= 0)
        return;
    socket->fetched = g_memdup2(bytes, size);
    socket->fetched_size = (int)size;
}

static int take_fetched(struct bio_socket *socket, char *bytes, int room) {
    int size = MIN(room, socket->fetched_size);
    memcpy(bytes, socket->fetched, size);
    socket->fetched_size -= size;
    memmove(socket->fetched, socket->fetched + size, socket->fetched_size);
    if (socket->fetched_size == 0)
        g_clear_pointer(&socket->fetched, g_free);
    return size;
}

int bio_socket_release(struct bio_socket *socket) {
    while (socket->held_size > 0) {
        ssize_t sent = send(socket->fd, socket->held, socket->held_size, MSG_NOSIGNAL);
        if (sent < 0)
            return -errno;
        socket->held_size -= (int)sent;
        memmove(socket->held, socket->held + sent, socket->held_size);
    }
    g_clear_pointer(&socket->held, g_free);
    return 0;
}

void bio_socket_close(struct bio_socket *socket) {
    g_clear_pointer(&socket->held, g_free);
    g_clear_pointer(&socket->fetched, g_free);
    socket->held_size = socket->fetched_size = 0;
    muster_close(&socket->fd);
}

static int conclude(BIO *bio, ssize_t result, int direction) {
    BIO_clear_retry_flags(bio);
    if (result < 0 && errno == EAGAIN)
        BIO_set_flags(bio, direction | BIO_FLAGS_SHOULD_RETRY);
    return (int)result;
}

static int receive_bytes(BIO *bio, char *bytes, int room) {
    struct bio_socket *socket = BIO_get_data(bio);
    ssize_t size =
        socket->fetched ? take_fetched(socket, bytes, room) : recv(socket->fd, bytes, room, 0);
    return conclude(bio, size, BIO_FLAGS_READ);
}

static int send_bytes(BIO *bio, const char *bytes, int size) {
    struct bio_socket *socket = BIO_get_data(bio);
    if (bio_socket_release(socket) < 0)
        return conclude(bio, -1, BIO_FLAGS_WRITE);
    if (!socket->holds_back)
        return conclude(bio, send(socket->fd, bytes, size, MSG_NOSIGNAL), BIO_FLAGS_WRITE);
    socket->held = g_memdup2(bytes, size);
    socket->held_size = size;
    return conclude(bio, size, BIO_FLAGS_WRITE);
}

static long control(BIO *bio, int command, long number, void *pointer) {
    return command == BIO_CTRL_FLUSH;
}

BIO_METHOD *socket_bio_method_new(void) {
    BIO_METHOD *method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "muster socket");
    if (!method)
        g_error("out of memory");
    BIO_meth_set_read(method, receive_bytes);
    BIO_meth_set_write(method, send_bytes);
    BIO_meth_set_ctrl(method, control);
    return method;
}

BIO *socket_bio_new(const BIO_METHOD *method, struct bio_socket *socket) {
    BIO *bio = BIO_new(method);
    if (!bio)
        g_error("out of memory");
    BIO_set_data(bio, socket);
    BIO_set_init(bio, true);
    return bio;
}
