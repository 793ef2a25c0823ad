/* Moves byte ranges of named objects between agents, or to and from the coordinator. Each transfer
 * has a connection and a thread of its own, under TLS with the pool's token. All calls and all
 * handlers are on the loop. */
#pragma once

#include <event2/event.h>

#include "common/address.h"
#include "proto/bulk/request.h"

struct bulk;
struct bulk_transfer;
struct ssl_st;

struct bulk_peer {
    struct endpoint endpoint; /* Numeric. */
    uint64_t incarnation; /* Any other agent at that endpoint refuses. 0 for whoever is there. */
};

struct bulk_result {
    /* 0, or: -EHOSTUNREACH if no agent of the pool, or not that one, answered; -EREMOTE if it
     * refused; -ETIMEDOUT; -EPIPE if the connection broke; -EIO if the fault is on our side. After
     * a failure the ranges may be partly written. */
    int error;
    struct muster_error why;
    int refusal;        /* With -EREMOTE, the negative errno of the peer's service. */
    uint64_t bytes;     /* Moved, also after a failure. */
    int64_t elapsed_us; /* From the peer's consent to the last byte. */
};

/* What an agent does with requests for one kind of object. */
struct bulk_service {
    /* Returns the object's descriptor, which is duplicated at once, or refuses with a negative
     * errno and a reason. The ranges must lie within the file, also those that are to be written.
     * Whatever it leaves in `ret_tag` comes back in on_closed. */
    int (*open)(const struct bulk_request *request, void *context, void **ret_tag,
                struct muster_error *err);
    /* Optional. Once for each open that succeeded, when the file is no longer touched. A sender
     * hears of its success only after this. */
    void (*on_closed)(const struct bulk_request *request, int error, void *tag, void *context);
};

/* The transfer is gone by then, and its file no longer touched. */
typedef void bulk_done_fn(const struct bulk_result *result, void *context);

struct bulk *bulk_new(struct event_base *base, const char *token, uint64_t incarnation);
/* One whose peers are coordinators, at the port on which they take links. */
struct bulk *bulk_new_to_coordinator(struct event_base *base, const char *token);
/* Ends all transfers, and calls no handler. */
void bulk_free(struct bulk *bulk);

/* In place of the token, for the transfers that begin from now on. */
void bulk_set_key(struct bulk *bulk, const char *key);
/* Takes over `fd`, a socket from endpoint_listen. There may be several. */
void bulk_listen(struct bulk *bulk, int fd);
/* Serves a caller from link_take_connection. Beyond BULK_CONNECTIONS it is refused with -EBUSY.
 * `caller` may be NULL. */
void bulk_adopt(struct bulk *bulk, struct ssl_st *tls, const char *caller);
/* For names that begin with `prefix`, such as "shard/". Both must outlive `bulk`. */
void bulk_serve(struct bulk *bulk, const char *prefix, const struct bulk_service *service,
                void *context);

/* Copies the request, and duplicates `fd`. It never fails at once: `done` is called later, from the
 * loop. Beyond BULK_CONNECTIONS at a time, transfers wait their turn. The time-out covers that wait
 * too; without progress a transfer ends after BULK_IDLE_MS in any case. */
struct bulk_transfer *bulk_start(struct bulk *bulk, const struct bulk_peer *peer,
                                 const struct bulk_request *request, int fd, int64_t timeout_ms,
                                 bulk_done_fn *done, void *context);
/* `done` is not called, and the file is not touched after this returns. Accepts NULL. */
void bulk_cancel(struct bulk_transfer *transfer);
