/* The running coordinator, as operations, the status and the transports see it. coordinator.c owns
 * the parts. */
#pragma once

#include <glib.h>
#include <stdint.h>

#include "common/wait_meter.h"

struct pool {
    const struct coordinator_options *options;
    struct event_base *base;
    const struct core *core; /* To read. Inputs go through `rounds`. */
    struct rounds *rounds;
    struct job_records *records;
    struct code_store *code;
    struct tokens *tokens;
    struct journal *journal;
    struct discovery_sync *discovery_sync; /* NULL without discovery. */
    struct autoscale *autoscale;           /* NULL without --autoscale. */
    int64_t epoch_ms;                      /* The Unix time at which the core's clock read 0. */
    struct wait_meter commits;
    GQueue log_feeds; /* One for each standby that copies the logs. */
};
