/* Serves many links in steps: the system calls for all, apart from the encryption for all. Taking
 * turns costs more, since the kernel and OpenSSL evict each other's code from the cache. */
#include "common/prefetch.h"
#include "proto/link_internal.h"

/* With fewer events than this due, reading in batches gains nothing. */
#define BUSY_EVENTS 8

void link_prefetch(const struct link *link) {
    prefetch(link->context, 2);
    prefetch(link->transport, 2);
    prefetch(link->tls, 4);
}

void link_send_batched(struct link *link, const ProtobufCMessage *body) {
    struct link_key *key = link->key;
    link->socket.holds_back = true;
    link_send_now(link, body);
    link->socket.holds_back = false;
    if (link->socket.held && !link->has_ended)
        key->batch[key->batch_size++] = link;
    if (key->batch_size == BATCH_LINKS)
        link_flush_batch(key);
}

void link_flush_batch(struct link_key *key) {
    for (size_t i = 0; i < key->batch_size; i++)
        link_release_held(key->batch[i]);
    key->batch_size = 0;
}

void link_read_batch(struct link_key *key) {
    struct link **end = key->unread + key->unread_count;
    for (struct link **at = key->unread; at < end; at++)
        if (*at)
            bio_socket_fetch(&(*at)->socket);
    for (struct link **at = key->unread; at < end; at++)
        if (*at && (*at)->handlers->prefetch)
            (*at)->handlers->prefetch((*at)->context);
    for (struct link **at = key->unread; at < end; at++) {
        if (at + 1 < end && at[1])
            link_prefetch(at[1]);
        if (*at && !(*at)->has_ended)
            link_on_socket(-1, EV_READ, *at);
    }
    key->unread_count = 0;
}

static void on_end_of_turn(evutil_socket_t fd, short what, void *key) {
    link_read_batch(key);
}

void link_on_readable(evutil_socket_t fd, short what, void *self) {
    struct link *link = self;
    struct link_key *key = link->key;
    /* Whoever dials may free the key from a handler. */
    if (link->is_dialled || !link->is_ready ||
        (key->unread_count == 0 &&
         event_base_get_num_events(link->base, EVENT_BASE_COUNT_ACTIVE) < BUSY_EVENTS)) {
        link_on_socket(fd, what, link);
        return;
    }
    if (!key->reading)
        key->reading = evtimer_new(link->base, on_end_of_turn, key);
    if (key->unread_count == 0)
        event_active(key->reading, EV_TIMEOUT, 0);
    key->unread[key->unread_count++] = link;
    if (key->unread_count == BATCH_LINKS)
        link_read_batch(key);
}

void link_leave_batches(struct link *link) {
    struct link_key *key = link->key;
    link_flush_batch(key);
    for (size_t i = 0; i < key->unread_count; i++)
        if (key->unread[i] == link)
            key->unread[i] = NULL;
}
