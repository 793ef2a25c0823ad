/* Asks a source which hosts may work, again and again, without ever blocking the event loop. */
#pragma once

#include <event2/event.h>
#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

#define DISCOVERY_NO_CAP (-1)

struct discovered_host {
    char *name; /* A host name in lower case, or an address as address_normalize spells it. */
    int slots;  /* From 0, or DISCOVERY_NO_CAP. */
};

struct source;

struct discovery_observer {
    /* After the first good poll, and after each one that differs from the last or follows a
     * failure. Sorted by name, each name once. */
    void (*on_hosts)(const struct discovered_host *hosts, size_t count, void *context);
    /* After each poll that failed, was cut or hung. The last good list stands. */
    void (*on_failure)(const char *message, void *context);
};

struct discovery;

/* `source` is script:CMD, file:PATH, dns:NAME, ray:URL or slurm:[JOB_NAME]; NULL is returned only
 * if it is none of them. The observer is called from the loop, and must not free the discovery. */
struct discovery *discovery_start(struct event_base *base, const char *source, int64_t interval_ms,
                                  int64_t timeout_ms, const struct discovery_observer *observer,
                                  void *context, struct muster_error *err);
/* discovery_start, once the source is known. */
struct discovery *discovery_start_source(struct event_base *base, const struct source *source,
                                         const char *argument, int64_t interval_ms,
                                         int64_t timeout_ms,
                                         const struct discovery_observer *observer, void *context);
void discovery_free(struct discovery *discovery);
