/* Runs a call that may block (DNS, a network file system, a driver) off the event loop. */
#pragma once

#include <event2/event.h>

#include "common/error.h"

struct background;

struct background_task {
    void (*work)(void *data); /* On a thread of its own. It may touch nothing but `data`. */
    void (*done)(void *data); /* Then on the loop, unless abandoned. The handle is dead by then. */
    void (*release)(void *data); /* Last, in every case, on either thread. */
};

/* Owns `data` from here on, even if it fails and returns NULL. */
struct background *background_start(struct event_base *base, const struct background_task *task,
                                    void *data, struct muster_error *err);
/* Blocks until the work has ended, and then calls `done`. Accepts NULL. */
void background_finish(struct background *background);
/* Returns at once; the work runs on, and `done` is not called. Accepts NULL. */
void background_abandon(struct background *background);
