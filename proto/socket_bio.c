#include "proto/socket_bio.h"

#include <errno.h>
#include <glib.h>
#include <stdbool.h>
#include <sys/socket.h>

static int descriptor_of(BIO *bio) {
    return GPOINTER_TO_INT(BIO_get_data(bio));
}

static int conclude(BIO *bio, ssize_t result, int direction) {
    BIO_clear_retry_flags(bio);
    if (result < 0 && errno == EAGAIN)
        BIO_set_flags(bio, direction | BIO_FLAGS_SHOULD_RETRY);
    return (int)result;
}

static int receive_bytes(BIO *bio, char *bytes, int room) {
    return conclude(bio, recv(descriptor_of(bio), bytes, room, 0), BIO_FLAGS_READ);
}

static int send_bytes(BIO *bio, const char *bytes, int size) {
    return conclude(bio, send(descriptor_of(bio), bytes, size, MSG_NOSIGNAL), BIO_FLAGS_WRITE);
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

BIO *socket_bio_new(const BIO_METHOD *method, int fd) {
    BIO *bio = BIO_new(method);
    if (!bio)
        g_error("out of memory");
    BIO_set_data(bio, GINT_TO_POINTER(fd));
    BIO_set_init(bio, true);
    return bio;
}
