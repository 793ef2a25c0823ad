/* OpenSSL's own socket BIO calls read and write, which take a detour through the file layer. With
 * thousands of links that is a twentieth of a reset. This one calls recv and send. */
#pragma once

#include <openssl/bio.h>

BIO_METHOD *socket_bio_method_new(void);
/* It does not own `fd`. */
BIO *socket_bio_new(const BIO_METHOD *method, int fd);
