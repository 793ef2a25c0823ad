/* Compresses and encrypts what goes into etcd, with a key that comes from the token. */
#pragma once

#include <glib.h>
#include <stdint.h>

struct cipher_key {
    unsigned char bytes[32];
};

struct cipher_key cipher_key_from(const char *token);
/* It can be opened only with the same `label`, which says where it belongs. */
GBytes *cipher_seal(const struct cipher_key *key, const char *label, GBytes *plain);
/* NULL if the key or the label differs, or it has been changed. A NUL follows its last byte. */
GBytes *cipher_open(const struct cipher_key *key, const char *label, const GByteArray *sealed);
/* Tells one sealed text from all others. It is random, and part of the text. */
uint64_t cipher_id(const void *sealed);
