/* Connections to the generation's store. Each call has one to itself, so that a thread which waits
 * for a key never holds up the thread that would set it. */
#pragma once

#include "client/include/muster.h"
#include "store/c10d.h"

struct store;

struct store *store_new(void);
void store_free(struct store *store);

void store_enter(struct store *store, const struct muster_view *view);
/* Calls fail from now until the next generation, those under way included. */
void store_abort(struct store *store);

/* A call remembers its first failure, does nothing more, and store_finish returns it. */
struct store_call {
    struct store *store;
    struct connection *connection;
    int status;
    int64_t deadline_ms; /* Negative for none. */
    int rank, world_size;
};

struct store_call store_call(struct store *store, int64_t timeout_ms);
void store_send(struct store_call *call, const struct c10d_request *request);
void store_receive(struct store_call *call, void *out, size_t size);
/* 0 for the generation's first, and so on. */
uint64_t store_next_barrier(struct store_call *call);
int store_finish(struct store_call *call);
