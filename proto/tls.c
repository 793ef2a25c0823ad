#include "proto/tls.h"

#include <glib.h>
#include <openssl/err.h>
#include <openssl/sha.h>

struct shared_key {
    const char *identity;
    unsigned char secret[SHA256_DIGEST_LENGTH];
};

/* The key lives as long as its context, which a connection on another thread may prolong. */
static int key_index = -1;

static void free_key(void *context, void *key, CRYPTO_EX_DATA *data, int index, long unused,
                     void *also_unused) {
    g_free(key);
}

static const struct shared_key *key_of(const SSL *ssl) {
    return SSL_CTX_get_ex_data(SSL_get_SSL_CTX(ssl), key_index);
}

static unsigned copy_secret(const struct shared_key *key, unsigned char *out, unsigned room) {
    if (room < sizeof key->secret)
        return 0;
    memcpy(out, key->secret, sizeof key->secret);
    return sizeof key->secret;
}

static unsigned offer_key(SSL *ssl, const char *hint, char *identity, unsigned identity_room,
                          unsigned char *secret, unsigned secret_room) {
    g_strlcpy(identity, key_of(ssl)->identity, identity_room);
    return copy_secret(key_of(ssl), secret, secret_room);
}

static unsigned find_key(SSL *ssl, const char *identity, unsigned char *secret, unsigned room) {
    const struct shared_key *key = key_of(ssl);
    return g_strcmp0(identity, key->identity) == 0 ? copy_secret(key, secret, room) : 0;
}

SSL_CTX *tls_context_new(const char *token, const char *purpose) {
    /* Threads that were abandoned may still be running when the process exits. */
    OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT | OPENSSL_INIT_NO_LOAD_SSL_STRINGS, NULL);
    if (key_index < 0)
        key_index = SSL_CTX_get_ex_new_index(0, NULL, NULL, NULL, free_key);
    SSL_CTX *context = SSL_CTX_new(TLS_method());
    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256"))
        g_error("this OpenSSL does not offer TLS 1.3");
    /* A system's default may be a curve that costs ten times as much, for every host at once. If
     * OpenSSL lacks one of these, that default stays. */
    SSL_CTX_set1_groups_list(context, "X25519:P-256:P-384");
    ERR_clear_error();
    struct shared_key *key = g_new(struct shared_key, 1);
    key->identity = purpose;
    SHA256((const unsigned char *)token, strlen(token), key->secret);
    SSL_CTX_set_ex_data(context, key_index, key);
    SSL_CTX_set_psk_client_callback(context, offer_key);
    SSL_CTX_set_psk_server_callback(context, find_key);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_TICKET);
    return context;
}

SSL *tls_new(SSL_CTX *context, BIO *transport, bool is_dialled) {
    SSL *tls = SSL_new(context);
    if (!tls)
        g_error("out of memory");
    SSL_set_bio(tls, transport, transport);
    /* No certificate is trusted, so a server that offers one in place of the key is refused. A
     * client without the key is refused because we have no certificate to offer. */
    if (is_dialled) {
        SSL_set_verify(tls, SSL_VERIFY_PEER, NULL);
        SSL_set_connect_state(tls);
    } else {
        SSL_set_accept_state(tls);
    }
    return tls;
}
