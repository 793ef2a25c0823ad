/* All that the core knows, and when it must next decide. The shell may read the model, and changes
 * it only through the inputs that core.h describes. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct core_settings {
    int64_t host_timeout_ms, lease_ms;
    uint32_t seed;
    bool has_discovery;      /* No new host works before it has been listed. */
    bool matches_names_only; /* Each entry of the list has an agent of exactly that name. */
};

struct core {
    struct core_settings settings;
    GRand *random;
    GQueue actions;
    uint32_t serial;
    uint64_t exits_heard;

    int64_t now_ms, wake_ms, jobs_wake_ms;
    int64_t timeouts_resume_ms; /* After a stall or a restart of ours, none expires before this. */
    bool jobs_are_stale, grants_are_stale;

    GTree *hosts;                    /* By key, in natural order. */
    GQueue up, closed, disconnected; /* Hosts, the longest silent first. */
    GTree *listing;                  /* By name; NULL without discovery. */
    GTree *listing_by_short_name;

    GHashTable *jobs;  /* By key. */
    GPtrArray *active; /* By priority, and then in order of submission. */
    GQueue history;    /* Done jobs, the oldest first. */
};

/* For trees of names: "gpu2" comes before "gpu10". */
int compare_naturally(const void *a, const void *b, void *unused);
struct host *core_find_host(const struct core *core, const char *name);
struct job *core_find_job(const struct core *core, uint64_t key);

/* Whether the moment has come. If not, the jobs are looked at again when it does. */
bool core_due(struct core *core, int64_t moment_ms);
/* Has core_advance look at every job again. */
void core_request_round(struct core *core);
/* The same, after it has granted slots anew. */
void core_reallocate(struct core *core);
/* Whether hosts are still dialling again, after we were stopped or restarted. */
bool core_awaits_reconnects(const struct core *core);
