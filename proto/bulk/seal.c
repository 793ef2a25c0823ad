#include "proto/bulk/seal.h"

#include <glib.h>
#include <openssl/err.h>

#define KEY_LABEL "EXPORTER-muster-bulk"
#define KEY_BYTES 16
#define NONCE_BYTES 12

bool seal_has_ocb(void) {
    EVP_CIPHER *ocb = EVP_CIPHER_fetch(NULL, "AES-128-OCB", NULL);
    bool exists = ocb;
    EVP_CIPHER_free(ocb);
    ERR_clear_error();
    return exists;
}

struct seal seal_begin(SSL *tls, bool uses_ocb, bool sends) {
    struct seal seal = {EVP_CIPHER_CTX_new()};
    uint8_t key[KEY_BYTES];
    if (!seal.cipher ||
        SSL_export_keying_material(tls, key, sizeof key, KEY_LABEL, strlen(KEY_LABEL), NULL, 0,
                                   false) <= 0 ||
        !EVP_CipherInit_ex(seal.cipher, uses_ocb ? EVP_aes_128_ocb() : EVP_aes_128_gcm(), NULL, key,
                           NULL, sends))
        g_error("this OpenSSL cannot encrypt a transfer");
    return seal;
}

void seal_clear(struct seal *seal) {
    g_clear_pointer(&seal->cipher, EVP_CIPHER_CTX_free);
}

static bool next_piece(struct seal *seal) {
    uint8_t nonce[NONCE_BYTES] = {0};
    memcpy(nonce, &(uint64_t){GUINT64_TO_BE(seal->pieces)}, sizeof seal->pieces);
    seal->pieces++;
    return EVP_CipherInit_ex(seal->cipher, NULL, NULL, NULL, nonce, -1);
}

static bool convert(struct seal *seal, uint8_t *piece, size_t size) {
    int done = 0, rest = 0;
    return EVP_CipherUpdate(seal->cipher, piece, &done, piece, (int)size) &&
           EVP_CipherFinal_ex(seal->cipher, piece + done, &rest);
}

void seal_close(struct seal *seal, uint8_t *piece, size_t size) {
    if (!next_piece(seal) || !convert(seal, piece, size) ||
        EVP_CIPHER_CTX_ctrl(seal->cipher, EVP_CTRL_AEAD_GET_TAG, SEAL_TAG_BYTES, piece + size) <= 0)
        g_error("this OpenSSL cannot encrypt a transfer");
}

bool seal_open(struct seal *seal, uint8_t *piece, size_t size) {
    return next_piece(seal) &&
           EVP_CIPHER_CTX_ctrl(seal->cipher, EVP_CTRL_AEAD_SET_TAG, SEAL_TAG_BYTES, piece + size) >
               0 &&
           convert(seal, piece, size);
}
