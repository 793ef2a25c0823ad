/* One link to an agent, from its hello until it closes. Orders are addressed to a connection rather
 * than to a host, so one that was meant for an earlier link never reaches a later one. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* Reference-counted, since an action may outlast it. */
struct connection {
    void *context;     /* The shell's handle for the link. NULL once that has closed. */
    struct host *host; /* While it speaks for one. */
    bool is_welcomed;  /* The shell has been handed its ACTION_WELCOME. */

    /* Before it is admitted, it may wait for one of two things. */
    const struct host_hello *hello;
    struct connection *incumbent; /* To learn whether this one, which has its name, is alive. */
    uint64_t awaited_job;         /* For the journal to have its dedicated job. */
    uint32_t challenge;           /* The number that its incumbent was sent for it. */

    GSList *challengers; /* Those whose incumbent it is. */
    uint32_t last_challenge;
};

static inline void connection_release(void *self) {
    g_rc_box_release(self);
}
