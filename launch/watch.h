/* Follows a job to its end, across lost connections. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "launch/client.h"
#include "launch/console.h"

struct watch {
    struct client *client;
    uint64_t job;
    unsigned id;
    struct console console;
    Wire__Follow__Stream stream;
    FILE *timeline; /* Where events and reports are written too, or NULL. */
    bool timeline_is_text;
    json_t *results; /* By generation and rank, while they are being collected. */
    /* If set, it gets the entries instead, and gaps are not told. */
    void (*visit)(const Wire__Message *entry, uint64_t offset, size_t bytes, void *context);
    void *visit_context;
    uint64_t offset; /* Of the next entry. */
    bool skips_log, stops_at_present, starts_near_end;
    bool owns_job;    /* Signals cancel it or are passed on to it, as for a foreground process. */
    bool is_embedded; /* The coordinator cannot come back. */
    int code_fd; /* From code_pack, for a spec that names an archive. watch_submit closes it. */
};

/* These two fill in `job` and `id`. */
int watch_submit(struct watch *watch, Wire__JobSpec *spec, struct muster_error *err);
int watch_find(struct watch *watch, const char *name, struct muster_error *err);
/* Makes the signals that an owner acts on wait for watch_follow. */
void watch_catch_signals(const struct watch *watch);
/* Returns the job's exit code, or a negative errno. */
int watch_follow(struct watch *watch, struct muster_error *err);
/* The status of a job that has ended, with its ranks' results. */
int watch_summarize(const struct watch *watch, json_t **ret, struct muster_error *err);
