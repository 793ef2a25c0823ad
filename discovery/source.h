/* What a source of hosts provides. discovery.c runs its polls on a thread, one at a time, so a
 * source is plain blocking code. */
#pragma once

#include "discovery/host_list.h"

/* From `poll`: there is no answer yet, so ask again soon. */
#define SOURCE_UNSETTLED 1

struct command_stop;

struct query {
    char *argument; /* What follows the scheme and its colon. */
    int64_t timeout_ms;
    void *memory; /* The source's own, from one poll to the next. */
    struct command_stop *stop;
};

struct source {
    const char *scheme;
    /* Fills `list` and returns 0, or returns SOURCE_UNSETTLED or a negative errno. */
    int (*poll)(struct query *query, GHashTable *list, struct muster_error *err);
    void (*free_memory)(void *memory);
    bool allows_no_argument;
};
