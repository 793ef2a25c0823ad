#include "coordinator/standby/cipher.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <stdbool.h>
#include <zlib.h>

#define KEY_PURPOSE "muster journal in etcd"
#define NONCE_BYTES 12
#define TAG_BYTES 16
/* The text is a nonce, a tag and, in AES-256-GCM, the plain size and a zlib stream. */
#define BODY_AT (NONCE_BYTES + TAG_BYTES)
#define STREAM_AT (BODY_AT + sizeof(uint64_t))

G_DEFINE_AUTOPTR_CLEANUP_FUNC(EVP_CIPHER_CTX, EVP_CIPHER_CTX_free)

struct cipher_key cipher_key_from(const char *token) {
    struct cipher_key key;
    if (!HMAC(EVP_sha256(), token, (int)strlen(token), (const unsigned char *)KEY_PURPOSE,
              strlen(KEY_PURPOSE), key.bytes, NULL))
        g_error("this OpenSSL does not offer SHA-256");
    return key;
}

/* In place. */
static bool apply_cipher(const struct cipher_key *key, const char *label, uint8_t *text,
                         size_t size, bool encrypts) {
    g_autoptr(EVP_CIPHER_CTX) cipher = EVP_CIPHER_CTX_new();
    uint8_t *tag = text + NONCE_BYTES, *body = text + BODY_AT;
    int count = 0;
    return EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, key->bytes, text, encrypts) &&
           EVP_CipherUpdate(cipher, NULL, &count, (const uint8_t *)label, (int)strlen(label)) &&
           EVP_CipherUpdate(cipher, body, &count, body, (int)(size - BODY_AT)) &&
           (encrypts || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_SET_TAG, TAG_BYTES, tag)) &&
           EVP_CipherFinal_ex(cipher, body + count, &count) &&
           (!encrypts || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_GET_TAG, TAG_BYTES, tag));
}

static uint64_t read_number(const void *bytes) {
    uint64_t number;
    memcpy(&number, bytes, sizeof number);
    return GUINT64_FROM_LE(number);
}

GBytes *cipher_seal(const struct cipher_key *key, const char *label, GBytes *plain) {
    gsize size = 0;
    const uint8_t *bytes = g_bytes_get_data(plain, &size);
    uLongf packed = compressBound(size);
    uint8_t *text = g_malloc(STREAM_AT + packed);
    memcpy(text + BODY_AT, &(uint64_t){GUINT64_TO_LE(size)}, sizeof(uint64_t));
    if (RAND_bytes(text, NONCE_BYTES) != 1 ||
        compress2(text + STREAM_AT, &packed, bytes, size, Z_BEST_SPEED) != Z_OK ||
        !apply_cipher(key, label, text, STREAM_AT + packed, true))
        g_error("cannot encrypt the journal");
    return g_bytes_new_take(g_realloc(text, STREAM_AT + packed), STREAM_AT + packed);
}

GBytes *cipher_open(const struct cipher_key *key, const char *label, const GByteArray *sealed) {
    g_autofree uint8_t *text = g_memdup2(sealed->data, sealed->len);
    if (sealed->len < STREAM_AT || !apply_cipher(key, label, text, sealed->len, false))
        return NULL;
    uLongf size = read_number(text + BODY_AT);
    g_autofree uint8_t *plain = g_malloc(size + 1);
    if (uncompress(plain, &size, text + STREAM_AT, sealed->len - STREAM_AT) != Z_OK)
        return NULL;
    plain[size] = '\0';
    return g_bytes_new_take(g_steal_pointer(&plain), size);
}

uint64_t cipher_id(const void *sealed) {
    return read_number(sealed);
}
