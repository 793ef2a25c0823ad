/* The leader's side of the journal in etcd. It records what is written to the replica, and uploads
 * that as entries. Once they outweigh the image, it replaces them with a new one, and has etcd
 * forget its history. If it cannot write, it ends the term. */
#pragma once

#include <event2/event.h>

#include "coordinator/standby/replica.h"
#include "coordinator/standby/term.h"

/* All that it points to must outlive the publisher. */
struct publisher_options {
    struct event_base *base;
    struct etcd *etcd;
    struct cipher_key key;
    struct term *term;
    struct replica *replica;
    int64_t head_revision, timeout_ms;
    bool needs_image; /* No entries in etcd lead to what the replica holds. */
};

struct publisher *publisher_new(const struct publisher_options *options);
/* Does not wait. If etcd may lack some of the replica, that loses its head. Accepts NULL. */
void publisher_free(struct publisher *publisher);

/* Calls `done` once etcd has all that the replica holds, or never. One at a time. */
void publisher_publish(struct publisher *publisher, void (*done)(void *owner), void *owner);
