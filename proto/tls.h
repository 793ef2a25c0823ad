/* TLS 1.3 in which both ends prove that they hold the token, which is the pre-shared key. */
#pragma once

#include <openssl/ssl.h>
#include <stdbool.h>

#include "proto/link/identity.h"

/* Both ends must name the same `purpose`, which is a constant. Release it with SSL_CTX_free. */
SSL_CTX *tls_context_new(const char *token, const char *purpose);
/* Callers may then also hold a named token that was derived from `token`. */
void tls_context_accept_named(SSL_CTX *context);
/* By ALPN, so that one port can take both links and bulk transfers. The first is for a context that
 * dials, and the second for one that accepts. */
void tls_context_ask_for_transfers(SSL_CTX *context);
void tls_context_accept_transfers(SSL_CTX *context);
bool tls_is_for_transfer(const SSL *tls);
/* One end of a connection. It takes over `transport`. */
SSL *tls_new(SSL_CTX *context, BIO *transport, bool is_dialled);
/* Whose token the caller has proven, once the handshake is over. It lives as long as `tls`. */
const struct identity *tls_caller(const SSL *tls);
