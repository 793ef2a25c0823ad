/* TLS 1.3 in which both ends prove that they hold the token, which is the pre-shared key. */
#pragma once

#include <openssl/ssl.h>
#include <stdbool.h>

/* Both ends must name the same `purpose`, which is a constant. Release it with SSL_CTX_free. */
SSL_CTX *tls_context_new(const char *token, const char *purpose);
/* One end of a connection. It takes over `transport`. */
SSL *tls_new(SSL_CTX *context, BIO *transport, bool is_dialled);
