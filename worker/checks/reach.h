/* Whether one host can connect to a free port of another, as their ranks must. */
#pragma once

#include <event2/event.h>

#include "common/address.h"
#include "proto/muster.pb-c.h"

/* Greets each caller with its mark, and reads nothing. */
struct reach_listener;
struct reach_call;

struct reach_listener *reach_listen(struct event_base *base, const char *address, uint64_t mark,
                                    char **store_allow, uint16_t *ret_port,
                                    struct muster_error *err);
void reach_listener_free(struct reach_listener *listener);

/* Writes what it finds into `probe`, to be released with that, and then calls `done` from the loop.
 */
struct reach_call *reach_dial(struct event_base *base, Wire__Probe *probe, int64_t timeout_ms,
                              void (*done)(void *context), void *context);
void reach_call_free(void *self);
