/* Encrypts and authenticates the pieces of one transfer, in order, under a key that its TLS session
 * exports. TLS's own records are too small, and its ciphers too slow, for half of TCP's rate. */
#pragma once

#include <openssl/ssl.h>
#include <stdbool.h>
#include <stdint.h>

#define SEAL_TAG_BYTES 16

struct seal {
    EVP_CIPHER_CTX *cipher;
    uint64_t pieces; /* So far. It is the nonce. */
};

/* An OpenSSL in FIPS mode has not. The cipher is then AES-128-GCM, which takes twice as long. */
bool seal_has_ocb(void);
/* Only one end of a session may send. */
struct seal seal_begin(SSL *tls, bool uses_ocb, bool sends);
void seal_clear(struct seal *seal);
/* Both work in place, and the tag follows the `size` bytes. */
void seal_close(struct seal *seal, uint8_t *piece, size_t size);
bool seal_open(struct seal *seal, uint8_t *piece, size_t size);
