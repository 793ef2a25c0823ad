/* A store's port and connections, on one event loop. */
#pragma once

#include <event2/event.h>

#include "store/allow.h"

struct store_limits {
    size_t data_bytes;   /* Keys, values, queues and waits. */
    size_t buffer_bytes; /* Unfinished requests and unsent replies, of all connections together. */
    size_t connections;
    size_t bundle_bytes; /* Replies that are kept for the next to ask. */
};

/* Fewer connections than this process has descriptors, so that its other work can go on. */
struct store_limits store_default_limits(void);

struct store_server;

/* Takes over `listen_fd` and both lists. It serves the hosts of `allowed`, or all if that is NULL,
 * but no other user of this machine. It also serves every user of those in `guests`, if any. */
struct store_server *store_server_new(struct event_base *base, int listen_fd,
                                      struct allow_list *allowed, struct allow_list *guests,
                                      struct store_limits limits);
/* Whose ranks a root agent runs. */
void store_server_admit_user(struct store_server *server, uid_t user);
/* For a job of several hosts. Without this it serves every user of the others. */
void store_server_take_vouchers(struct store_server *server, const struct vouching *vouching);
/* Accepts NULL. */
void store_server_free(struct store_server *server);
