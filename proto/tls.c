#include "proto/tls.h"

#include <glib.h>
#include <openssl/err.h>
#include <openssl/sha.h>

struct shared_key {
    char *identity, *token;
    bool accepts_named;
};

/* The key lives as long as its context, which a connection on another thread may prolong. */
static int key_index = -1, caller_index = -1;

static void free_key(void *context, void *self, CRYPTO_EX_DATA *data, int index, long unused,
                     void *also_unused) {
    struct shared_key *key = self;
    if (!key)
        return;
    g_free(key->identity);
    g_free(key->token);
    g_free(key);
}

static void free_caller(void *ssl, void *caller, CRYPTO_EX_DATA *data, int index, long unused,
                        void *also_unused) {
    g_free(caller);
}

static const struct shared_key *key_of(const SSL *ssl) {
    return SSL_CTX_get_ex_data(SSL_get_SSL_CTX(ssl), key_index);
}

static unsigned make_secret(const char *token, unsigned char *out, unsigned room) {
    if (room < SHA256_DIGEST_LENGTH)
        return 0;
    SHA256((const unsigned char *)token, strlen(token), out);
    return SHA256_DIGEST_LENGTH;
}

static unsigned offer_key(SSL *ssl, const char *hint, char *identity, unsigned identity_room,
                          unsigned char *secret, unsigned secret_room) {
    g_strlcpy(identity, key_of(ssl)->identity, identity_room);
    return make_secret(key_of(ssl)->token, secret, secret_room);
}

/* A caller may offer several identities. OpenSSL verifies the last that is given a secret here. */
static unsigned find_key(SSL *ssl, const char *identity, unsigned char *secret, unsigned room) {
    const struct shared_key *key = key_of(ssl);
    struct identity caller = pool_identity;
    bool is_own = g_strcmp0(identity, key->identity) == 0;
    if (!is_own && !(key->accepts_named && identity && identity_parse(identity, &caller)))
        return 0;
    g_free(SSL_get_ex_data(ssl, caller_index));
    if (!SSL_set_ex_data(ssl, caller_index, g_memdup2(&caller, sizeof caller)))
        g_error("out of memory");
    g_autofree char *named = is_own ? NULL : identity_token(&caller, key->token);
    return make_secret(named ?: key->token, secret, room);
}

const struct identity *tls_caller(const SSL *tls) {
    return SSL_get_ex_data(tls, caller_index);
}

void tls_context_accept_named(SSL_CTX *context) {
    ((struct shared_key *)SSL_CTX_get_ex_data(context, key_index))->accepts_named = true;
}

SSL_CTX *tls_context_new(const char *token, const char *purpose) {
    /* Threads that were abandoned may still be running when the process exits. */
    OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT | OPENSSL_INIT_NO_LOAD_SSL_STRINGS, NULL);
    if (key_index < 0) {
        key_index = SSL_CTX_get_ex_new_index(0, NULL, NULL, NULL, free_key);
        caller_index = SSL_get_ex_new_index(0, NULL, NULL, NULL, free_caller);
    }
    SSL_CTX *context = SSL_CTX_new(TLS_method());
    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256"))
        g_error("this OpenSSL does not offer TLS 1.3");
    /* A system's default may be a curve that costs ten times as much, for every host at once. If
     * OpenSSL lacks one of these, that default stays. */
    SSL_CTX_set1_groups_list(context, "X25519:P-256:P-384");
    ERR_clear_error();
    struct shared_key *key = g_new(struct shared_key, 1);
    *key = (struct shared_key){identity_label_in(token) ?: g_strdup(purpose), g_strdup(token)};
    SSL_CTX_set_ex_data(context, key_index, key);
    SSL_CTX_set_psk_client_callback(context, offer_key);
    SSL_CTX_set_psk_server_callback(context, find_key);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_TICKET);
    return context;
}

static const unsigned char transfer_protocol[] = "\x0bmuster-bulk";

void tls_context_ask_for_transfers(SSL_CTX *context) {
    SSL_CTX_set_alpn_protos(context, transfer_protocol, sizeof transfer_protocol - 1);
}

static int choose_protocol(SSL *ssl, const unsigned char **ret, unsigned char *ret_size,
                           const unsigned char *asked, unsigned size, void *unused) {
    if (size != sizeof transfer_protocol - 1 || memcmp(asked, transfer_protocol, size) != 0)
        return SSL_TLSEXT_ERR_NOACK;
    *ret = asked + 1;
    *ret_size = *asked;
    return SSL_TLSEXT_ERR_OK;
}

void tls_context_accept_transfers(SSL_CTX *context) {
    SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
}

bool tls_is_for_transfer(const SSL *tls) {
    const unsigned char *chosen = NULL;
    unsigned size = 0;
    SSL_get0_alpn_selected(tls, &chosen, &size);
    return size > 0;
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
