/* The end of a bulk transfer that is dialled. See bulk.h. */
#pragma once

#include <openssl/ssl.h>

#include "proto/bulk/bulk.h"

struct bulk_server;

struct bulk_server *bulk_server_new(struct event_base *base, SSL_CTX *tls, uint64_t incarnation);
void bulk_server_free(struct bulk_server *server);
void bulk_server_set_tls(struct bulk_server *server, SSL_CTX *tls);
void bulk_server_listen(struct bulk_server *server, int fd);
void bulk_server_adopt(struct bulk_server *server, SSL *tls, const char *name);
void bulk_server_add(struct bulk_server *server, const char *prefix,
                     const struct bulk_service *service, void *context);
