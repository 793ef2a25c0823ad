/* OpenSSL's own socket BIO calls read and write, which take a detour through the file layer. With
 * thousands of links that is a twentieth of a reset. This one calls recv and send, and lets those
 * calls be made apart from OpenSSL's work. */
#pragma once

#include <openssl/bio.h>
#include <stdbool.h>

struct bio_socket {
    int fd;
    bool holds_back; /* A write is taken whole, and kept for bio_socket_release. */
    int held_size, fetched_size;
    char *held;    /* Or NULL. It goes out ahead of any later write. */
    char *fetched; /* Or NULL. It is read ahead of what the kernel has. */
};

BIO_METHOD *socket_bio_method_new(void);
/* It borrows `socket`. */
BIO *socket_bio_new(const BIO_METHOD *method, struct bio_socket *socket);

/* Takes what has arrived, if anything has. An end or an error is left for the next read to find. */
void bio_socket_fetch(struct bio_socket *socket);
/* Returns 0 once nothing is held, or a negative errno. */
int bio_socket_release(struct bio_socket *socket);
void bio_socket_close(struct bio_socket *socket);
